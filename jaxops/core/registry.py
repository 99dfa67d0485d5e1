"""The ``op`` decorator, and the table of every op that it has registered."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, overload

from jaxops.core import inplace as in_place
from jaxops.core.definition import Arguments, Op
from jaxops.core.dispatch import entry_point
from jaxops.core.handles import Handle
from jaxops.errors import JaxopsError

Function: TypeAlias = Callable[..., Any]

OPS: dict[str, Function] = {}
"""Each op's entry point by path, such as ``"nn.functional.relu"``. Its ``.op`` is the ``Op``."""
_SPELLINGS: dict[str, Function] = {}


@overload
def op(fn: Function, /, **options: Any) -> Function: ...
@overload
def op(**options: Any) -> Callable[[Function], Function]: ...
def op(
    fn: Function | None = None,
    /,
    *,
    namespace: str = "",
    check: Callable[[Arguments], None] | None = None,
    draws: Callable[[Arguments], bool] | None = None,
    view: bool = False,
    inplace: bool = False,
    differentiable: bool = True,
    torch_names: bool = True,
    aliases: Sequence[str] = (),
    **unknown: Any,
) -> Any:
    """Register a JAX function as an op, callable on arrays, Tensors and Variables, and by name.

    Parameters annotated ``jax.Array``, or with neither annotation nor default, are traced.
    The others are attributes, compiled in. ``name`` and ``out`` are added to the signature.

    Args:
        namespace: where the op is published. Top-level ops also become methods.
        check: validates values on the host before each call. It gets the arguments by name.
        draws: whether a call with these arguments needs the op's ``Key`` parameter filled in.
        view: the result shares storage with the one operand. The body must also run on NumPy.
        inplace: also register ``name_``, which changes its first argument.
        differentiable: false for an op that has no gradient to check.
        torch_names: accept PyTorch's names (``input``, ``dim``) for the parameters.
        aliases: other paths at which to publish the op.
    """
    if unknown:
        raise JaxopsError(f"op: unknown options {sorted(unknown)}")

    def register(fn: Function) -> Function:
        return _register(
            Op(fn, namespace, check, draws, view, inplace, differentiable, torch_names, aliases)
        )

    return register if fn is None else register(fn)


nn_op: Any = functools.partial(op, namespace="nn.functional")


def _register(definition: Op) -> Function:
    call = entry_point(definition)
    spellings = dict.fromkeys((definition.path, *definition.aliases), call)
    if definition.inplace:
        variant = in_place.variant(call, definition)
        spellings |= {f"{path}_": variant for path in spellings}
    for path in spellings:
        # The same module may register a name again, as when a notebook cell is rerun.
        if path in _SPELLINGS and _SPELLINGS[path].__module__ != call.__module__:
            raise JaxopsError(
                f"op: the name {path!r} is taken by an op in {_SPELLINGS[path].__module__}"
            )
    OPS[definition.path] = call
    _SPELLINGS.update(spellings)
    first = next(iter(definition.traits.values()), frozenset[str]())
    if "array" in first and "key" not in first:
        for path, function in spellings.items():
            if "." not in path:
                setattr(Handle, path, function)
    return call


def published(namespace: str) -> dict[str, Function]:
    """Every op, alias and in-place variant that belongs in a public module."""
    paths = ((*path.rpartition(".")[::2], call) for path, call in _SPELLINGS.items())
    return {name: call for owner, name, call in paths if owner == namespace}


def find(name: str) -> Function | None:
    """The op with this path, or with this name in any namespace."""
    return OPS.get(name) or next((c for path, c in OPS.items() if path.endswith(f".{name}")), None)
