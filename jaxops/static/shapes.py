"""Shape inference by ``jax.eval_shape``, with no rule for any op.

An unknown size is stood in for by several concrete ones; a size that differs between the results is
unknown too. Symbolic sizes would be exact, but fail on ``split`` and ``reshape(-1, 7)``.
"""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxops.core.attributes import items_of, map_items
from jaxops.core.definition import Arguments, Op
from jaxops.core.generator import key_from_seed
from jaxops.dtypes import DType
from jaxops.errors import JaxopsError, UnknownValueError
from jaxops.static.evaluation import Run, evaluate, is_known
from jaxops.static.operation import Operation

# The large ones are divisible by whatever a model is likely to divide by. The small ones serve
# where a size has a bound, as a sentence has in a table of positions, and reveal that the length of
# x[:5] is not known.
_STAND_INS = (20160, 40320, 12, 24, 2)
_BOUNDS = ("size", "num_classes", "maxlen")  # parameters that make a dynamic op's shape static


@dataclass(frozen=True, eq=False)
class Spec:
    """A dtype, and a shape for each stand-in, or ``None`` where an op refused that one."""

    probes: tuple[tuple[int, ...] | None, ...]
    dtype: DType
    values: tuple[Any, ...] | None = None
    """The value for each stand-in, if it follows from constants and shapes."""

    @classmethod
    def of(cls, shape: Sequence[int], dtype: DType) -> "Spec":
        """From a shape in which -1 is unknown."""
        return cls(tuple(tuple(n if n >= 0 else size for n in shape) for size in _STAND_INS), dtype)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        sizes = zip(*(probe for probe in self.probes if probe is not None), strict=True)
        return tuple(seen[0] if len(set(seen)) == 1 else -1 for seen in sizes)

    @functools.cached_property
    def identity(self) -> Any:
        values = self.values and tuple(x if x is None else x.tobytes() for x in self.values)
        return self.probes, self.dtype, values

    @property
    def varies(self) -> bool:
        return len(set(self.probes)) > 1 or len(set(self.identity[2] or ())) > 1

    def without_values(self) -> "Spec":
        return Spec(self.probes, self.dtype)

    def joined(self, other: "Spec") -> "Spec":
        """What covers both. They have one rank and dtype."""
        if self.probes == other.probes:
            return self.without_values()
        sizes = zip(self.shape, other.shape, strict=True)
        return Spec.of([n if n == m else -1 for n, m in sizes], self.dtype)

    def pinned(self, axes: Sequence[int], size: int) -> "Spec":
        return Spec.of([size if i in axes else n for i, n in enumerate(self.shape)], self.dtype)


def _probe(op: Op, arguments: Mapping[str, Any], which: int) -> Any:
    """The results for one stand-in: NumPy arrays if they are known, else shapes and dtypes."""
    unknown = [spec for spec in items_of(arguments, Spec) if spec.values is None]
    known: list[Any] = []

    def run(*arrays: Any) -> Any:
        traced = dict(zip(unknown, arrays, strict=True))

        def stand_in(x: Any) -> Any:
            return x if not isinstance(x, Spec) else x.values[which] if x.values else traced[x]

        given, bound = map_items(stand_in, arguments), None
        if op.dynamic and not is_known(given) and op.dynamic(Arguments(**op.defaults | given)):
            bound = next((name for name in _BOUNDS if name in op.parameters), None)
            if bound is None and op.inplace:
                return given[op.operands[0]]
            given |= {bound: _STAND_INS[which]} if bound else {}
        result = evaluate(given, Run(Operation(op.name, op, {}, []), key_from_seed(0), []))
        if bound == "size":  # the true count comes last
            result = result[0] if len(result) == 2 else tuple(result[:-1])
        known.extend([result] if is_known(result) else [])
        return result

    abstract = (jax.ShapeDtypeStruct(spec.probes[which], spec.dtype) for spec in unknown)
    result = jax.eval_shape(run, *abstract)
    return known[0] if known else result


def _probe_all(op: Op, arguments: Mapping[str, Any]) -> Any:
    specs = items_of(arguments, Spec)
    errors: list[JaxopsError] = []
    if op.dynamic is None and not any(spec.varies for spec in specs):
        found = dict.fromkeys(range(len(_STAND_INS)), _probe(op, arguments, 0))
    else:
        found = {}
        for which in range(len(_STAND_INS)):
            try:
                if all(spec.probes[which] is not None for spec in specs):
                    found[which] = _probe(op, arguments, which)
            except JaxopsError as error:
                errors.append(error)
    # A small stand-in may have shrunk to 1, which squeeze then removes.
    ranks = {which: [x.ndim for x in jax.tree.leaves(found[which])] for which in found}
    first = next(iter(ranks.values()), [])
    found = {i: x for i, x in found.items() if ranks[i] == first or len(ranks[i]) != len(first)}
    if len(found) < 2:
        raise errors[0] if errors else JaxopsError("the sizes that are None cannot be matched")
    if len({jax.tree.structure(result) for result in found.values()}) > 1:
        raise JaxopsError("the number of results depends on a size that is None")

    def combine(*results: Any) -> Spec:
        each = [dict(zip(found, results, strict=True)).get(i) for i in range(len(_STAND_INS))]
        is_valued = all(isinstance(x, np.ndarray) for x in results)
        probes = tuple(None if x is None else x.shape for x in each)
        return Spec(probes, results[0].dtype, tuple(each) if is_valued else None)

    return jax.tree.map(combine, *found.values())


def _with_guessed_sizes(arguments: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The arguments with unknown sizes set to sizes that the rest of the call suggests."""
    shapes = [x.shape for x in items_of(arguments) if hasattr(x, "shape")]
    sizes = {n for shape in shapes for n in shape}
    for value in arguments.values():
        if isinstance(value, tuple) and all(type(n) is int for n in value):
            sizes |= {*value, sum(value)}
            sizes |= {math.prod(value) // max(abs(math.prod(shape)), 1) for shape in shapes}
    specs = items_of(arguments, Spec)
    unknown = [(spec, axis) for spec in specs for axis, n in enumerate(spec.shape) if n < 0]

    def pinned(x: Any, pins: Sequence[tuple[Spec, int]], size: int) -> Any:
        axes = [axis for spec, axis in pins if spec is x]
        return x.pinned(axes, size) if axes else x

    for pins in [*([pin] for pin in unknown), unknown] if unknown else []:
        for size in sorted(n for n in sizes if n > 0):
            yield map_items(functools.partial(pinned, pins=pins, size=size), arguments)


def _with_guessed_values(op: Op, arguments: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The arguments with made-up values for the attributes that only a run will give."""
    attributes = {name: x for name, x in arguments.items() if name not in op.operands}
    unknown = [spec for spec in items_of(attributes, Spec) if spec.values is None]
    if any(-1 in spec.shape for spec in unknown):
        raise JaxopsError("an attribute that is a Variable must have a known shape")

    def filled(x: Any, numbers: Sequence[int]) -> Any:
        if not isinstance(x, Spec) or x.values:
            return x
        return Spec(x.probes, x.dtype, tuple(np.full(x.shape, n, x.dtype) for n in numbers))

    for numbers in (_STAND_INS, (1, 2, 1, 2, 1), (0, 1, 0, 1, 0)) if unknown else ():
        yield {**arguments, **map_items(functools.partial(filled, numbers=numbers), attributes)}
    if not unknown:
        yield arguments


def _reshaped(x: Any, shape: Any) -> Spec:
    """No made-up sizes will fit ``x``, but the rank and the constant sizes can be read off."""
    sizes = [-1] * shape.shape[0] if isinstance(shape, Spec) else shape
    return Spec.of([n if type(n) is int and n > 0 else -1 for n in sizes], x.dtype)


def infer(op: Op, arguments: Mapping[str, Any]) -> Any:
    """The op's results as Specs, for arguments that hold Specs in place of Variables."""
    if op.path == "reshape" and any(s.values is None for s in items_of(arguments["shape"], Spec)):
        return _reshaped(**arguments)
    errors, candidates = [], list(_with_guessed_values(op, arguments))
    for candidate in candidates:
        try:
            return _probe_all(op, candidate)
        except UnknownValueError:
            raise
        except JaxopsError as error:
            errors.append(error)
    # The op may force an unknown size, as adding shapes [None, 3] and [5, 3] does.
    for guess in _with_guessed_sizes(candidates[0]):
        with contextlib.suppress(JaxopsError):
            return _probe_all(op, guess)
    raise type(errors[0])(errors[0].args[0].replace(str(_STAND_INS[0]), "None")) from None
