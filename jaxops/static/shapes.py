"""Shape inference by ``jax.eval_shape``, with no rule for any op.

An unknown size is stood in for by two concrete ones; a size that differs between the two results is
unknown too. Symbolic sizes would be exact, but fail on ``split`` and ``reshape(-1, 7)``.
"""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from jaxops.core.definition import Kernel
from jaxops.dtypes import DType
from jaxops.errors import JaxopsError

_STAND_INS = (20160, 40320)  # divisible by whatever a model is likely to divide by


@dataclass(frozen=True)
class Spec:
    """A dtype, and a shape for each of the two stand-ins."""

    probes: tuple[tuple[int, ...], ...]
    dtype: DType

    @classmethod
    def of(cls, shape: Sequence[int], dtype: DType) -> "Spec":
        """From a shape in which -1 is unknown."""
        return cls(tuple(tuple(n if n >= 0 else size for n in shape) for size in _STAND_INS), dtype)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(a if a == b else -1 for a, b in zip(*self.probes, strict=True))

    def pinned(self, axes: Sequence[int], size: int) -> "Spec":
        probes = (tuple(size if i in axes else n for i, n in enumerate(p)) for p in self.probes)
        return Spec(tuple(probes), self.dtype)


def _probe(kernel: Kernel, leaves: Sequence[Any], structure: Any) -> Any:
    def evaluate(which: int) -> Any:
        abstract = [
            jax.ShapeDtypeStruct(x.probes[which], x.dtype) if isinstance(x, Spec) else x
            for x in leaves
        ]
        return jax.eval_shape(kernel.run, *structure.unflatten(abstract))

    first = evaluate(0)
    second = evaluate(1) if any(isinstance(x, Spec) and -1 in x.shape for x in leaves) else first
    if len(jax.tree.leaves(first)) != len(jax.tree.leaves(second)):
        raise JaxopsError("the number of results depends on a size that is None")
    return jax.tree.map(lambda a, b: Spec((a.shape, b.shape), a.dtype), first, second)


def _guesses(kernel: Kernel, leaves: Sequence[Any]) -> Iterator[list[Any]]:
    """The operands with unknown sizes set to sizes that the rest of the call suggests."""
    shapes = [getattr(x, "shape", ()) for x in leaves]
    unknown = [(i, axis) for i, s in enumerate(shapes) for axis, n in enumerate(s) if n < 0]
    sizes = {n for shape in shapes for n in shape}
    for value in kernel.attributes.values():
        if isinstance(value, tuple) and all(type(n) is int for n in value):
            sizes |= {*value, sum(value)}
            sizes |= {math.prod(value) // max(abs(math.prod(shape)), 1) for shape in shapes}
    for pins in [*([pin] for pin in unknown), unknown] if unknown else []:
        for size in sorted(n for n in sizes if n > 0):
            yield [
                x.pinned([axis for j, axis in pins if j == i], size) if isinstance(x, Spec) else x
                for i, x in enumerate(leaves)
            ]


def infer(kernel: Kernel, operands: Sequence[Any]) -> Any:
    """The kernel's results as Specs, for operands that are Specs or constants."""
    leaves, structure = jax.tree.flatten(operands)
    try:
        return _probe(kernel, leaves, structure)
    except JaxopsError as error:
        # The op may force an unknown size, as adding shapes [None, 3] and [5, 3] does.
        for guess in _guesses(kernel, leaves):
            with contextlib.suppress(JaxopsError):
                return _probe(kernel, guess, structure)
        raise type(error)(error.args[0].replace(str(_STAND_INS[0]), "None")) from None


def as_abstract(x: Any) -> Any:
    """A Spec as something with a shape but no value. Anything else is left as it is."""
    return jax.ShapeDtypeStruct(x.probes[0], x.dtype) if isinstance(x, Spec) else x
