"""The ``op`` decorator, and the table of every op that it has registered."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, overload

from jaxops.core import inplace as in_place
from jaxops.core.definition import Op
from jaxops.core.dispatch import entry_point
from jaxops.core.handles import Handle
from jaxops.errors import JaxopsError

Function: TypeAlias = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

OPS: dict[str, Function] = {}
"""Each op's entry point by path, such as ``"nn.functional.relu"``. Its ``.op`` is the ``Op``."""
_SPELLINGS: dict[str, Function] = {}


@overload
def op(fn: Function, /, **options: Any) -> Function: ...
@overload
def op(**options: Any) -> Callable[[Function], Function]: ...
def op(fn: Function | None = None, /, **options: Any) -> Any:
    """Register a JAX function as an op, callable on arrays, Tensors and Variables, and by name.

    Parameters annotated ``jax.Array``, or with neither annotation nor default, are traced.
    The others are attributes, compiled in. ``name`` and ``out`` are added to the signature.
    A pure function whose name ends in ``_`` is published only in its in-place form.

    Args:
        namespace: where the op is published. Top-level ops also become methods.
        check: validates values on the host before each call. It gets the arguments by name.
        verify: finds bad values that only the result reveals, such as a singular matrix. It is
            traced with the body, gets the arguments and the result, and returns ``Faults``,
            which are raised on the host whenever they are concrete.
        draws: whether a call with these arguments needs the op's ``Key`` parameter filled in.
        dynamic: whether, with these arguments, the result's shape depends on values. The body
            then runs uncompiled, and can read them with ``known``.
        view: the result shares storage with the one operand. The body must also run on NumPy.
        inplace: also register ``name_``, which changes its first argument.
        differentiable: false for an op that has no gradient to check.
        torch_names: accept PyTorch's names (``input``, ``dim``) for the parameters.
        aliases: other paths at which to publish the op.
        creates: add Paddle's ``device``, ``requires_grad`` and ``pin_memory`` to the signature.
        measures: the result depends only on the operands' shapes, so a Program knows it early.
        method: also make an op that is not top-level a method.
    """
    if unknown := options.keys() - {field.name for field in dataclasses.fields(Op)}:
        raise JaxopsError(f"op: unknown options {sorted(unknown)}")
    return functools.partial(op, **options) if fn is None else _register(Op(fn, **options))


nn_op: Any = functools.partial(op, namespace="nn.functional")


def _publish(spellings: dict[str, Function], *, as_methods: bool) -> None:
    for path, function in spellings.items():
        # The same module may register a name again, as when a notebook cell is rerun.
        if path in _SPELLINGS and _SPELLINGS[path].__module__ != function.__module__:
            raise JaxopsError(
                f"op: the name {path!r} is taken by an op in {_SPELLINGS[path].__module__}"
            )
    _SPELLINGS.update(spellings)
    for path, function in spellings.items():
        if as_methods and "." not in path:
            setattr(Handle, path, function)


def _register(definition: Op) -> Function:
    call, paths = entry_point(definition), (definition.path, *definition.aliases)
    is_only_in_place = definition.name.endswith("_")
    spellings = dict.fromkeys(
        paths, in_place.variant(call, definition) if is_only_in_place else call
    )
    if definition.inplace:
        spellings |= dict.fromkeys(
            (f"{path}_" for path in paths), in_place.variant(call, definition)
        )
    first = next(iter(definition.traits.values()), frozenset[str]())
    _publish(spellings, as_methods="array" in first and "key" not in first)
    if definition.method:
        setattr(Handle, definition.name, call)
    OPS[definition.path] = call
    return call


def publish(*paths: str, method: bool = False) -> Callable[[_F], _F]:
    """Publish a plain function: one that returns Python values, or only calls other ops."""

    def register(function: _F) -> _F:
        _publish(dict.fromkeys(paths, function), as_methods=method)
        return function

    return register


def published(namespace: str) -> dict[str, Function]:
    """Every op, alias and in-place variant that belongs in a public module."""
    paths = ((*path.rpartition(".")[::2], call) for path, call in _SPELLINGS.items())
    return {name: call for owner, name, call in paths if owner == namespace}


def find(name: str) -> Function | None:
    """The op with this path, or with this name in any namespace."""
    return OPS.get(name) or next((c for path, c in OPS.items() if path.endswith(f".{name}")), None)
