"""Ops on arrays that are spread over a mesh of devices, whichever kind of axes it has."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxops.errors import JaxopsError

AxisName: TypeAlias = str | Sequence[str] | None
"""The name of an axis of ``shard_map`` or ``vmap``, or several."""


def _types(tree: Any) -> list[Any]:
    return [jax.typeof(x) for x in jax.tree.leaves(tree) if isinstance(x, Array)]


def _mesh_of(operands: Any) -> AbstractMesh:
    current = jax.sharding.get_abstract_mesh()
    meshes = (current, *(x.sharding.mesh for x in _types(operands)))
    return next((mesh for mesh in meshes if not mesh.empty), current)


def _spec_by_size(shape: Sequence[int], operands: Sequence[Any]) -> PartitionSpec:
    """Shard each axis like an operand's axis of the same size, at the same position if any is."""
    spec: list[Any] = [None] * len(shape)
    used: set[str] = set()
    for x in operands:
        for position, (size, entry) in enumerate(zip(x.shape, x.sharding.spec, strict=False)):
            names = {entry} if isinstance(entry, str) else set(entry or ())
            free = [i for i, n in enumerate(shape) if n == size and spec[i] is None]
            if names and free and not names & used:
                spec[position if position in free else free[0]] = entry
                used |= names
    return PartitionSpec(*spec)


def on_any_mesh(body: Callable[..., Any]) -> Callable[..., Any]:
    """Let an op's body, which knows nothing of meshes, be traced with operands on any."""

    def retried(operands: Any) -> Any:
        try:
            return body(*operands)
        except TypeError:
            # Under shard_map, loops and branches refuse a mix of shared and per-device operands.
            # Marking all from the start would make results differ by device that need not.
            if len({x.manual_axis_type.varying for x in _types(operands)}) < 2:
                raise
        return body(*varying_like(operands))

    return functools.wraps(body)(lambda *operands: _with_auto_axes(retried, operands))


def _with_auto_axes(body: Callable[[Any], Any], operands: Any) -> Any:
    """``body(operands)``, with the mesh's Explicit axes turned to Auto.

    On Explicit axes JAX demands a sharding for each gather, loop and contraction. This way XLA
    finds those, and only the results need one.
    """
    mesh = _mesh_of(operands)
    if not mesh.explicit_axes:
        return body(operands)
    types = _types(operands)
    try:
        with jax.sharding.use_abstract_mesh(mesh):  # else zeros_like would lose its sharding
            inferred = jax.eval_shape(body, operands)
    except Exception:  # JAX has no rule here. A fault of any other kind recurs below.
        inferred = None

    def spec(result: Array, known: Any = None) -> PartitionSpec:
        if inferred is None:
            return _spec_by_size(result.shape, types)
        return PartitionSpec() if known.sharding is None else known.sharding.spec

    auto = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, jax.sharding.AxisType.Auto))
    with jax.sharding.use_abstract_mesh(auto):
        results = body(jax.sharding.reshard(operands, NamedSharding(auto, PartitionSpec())))
    specs = jax.tree.map(spec, results, *([] if inferred is None else [inferred]))
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.reshard(results, jax.tree.map(lambda s: NamedSharding(mesh, s), specs))


def whole(x: Array) -> Array:
    """``x`` with no Explicit sharding, for a body that runs uncompiled and reads its values."""
    sharding = jax.typeof(x).sharding
    if not any(sharding.spec):
        return x
    mesh = sharding.mesh if isinstance(x, jax.core.Tracer) else x.sharding.mesh  # type: ignore[attr-defined]
    return jax.sharding.reshard(x, NamedSharding(mesh, PartitionSpec()))


def is_for_one_device(lowering_context: Any) -> bool:
    return getattr(lowering_context.module_context.axis_context, "num_devices", 1) == 1


def _lower_if_alone(context: Any, x: Any) -> Any:
    if is_for_one_device(context):
        return [x]
    return mlir.lower_fun(jnp.zeros_like, multiple_results=False)(context, x)


# Its operand in a program for one device, and zeros in a program for several.
_if_alone_p = Primitive("jaxops_if_alone")
_if_alone_p.def_impl(lambda x: x)
_if_alone_p.def_abstract_eval(lambda x: x)
mlir.register_lowering(_if_alone_p, _lower_if_alone)
ad.deflinear2(_if_alone_p, lambda cotangent, _: [_if_alone_p.bind(cotangent)])
batching.defvectorized(_if_alone_p)


def unless_split(*operands: Any, alone: Callable[..., Any], split: Callable[..., Any]) -> Any:
    """``alone(*operands)``, or ``split(*operands)`` if XLA may divide the work between devices.

    XLA cannot divide a loop over the batch, and would copy the whole batch to every device. Under
    ``shard_map`` each device works alone. Pass every array that holds the batch as an operand.
    """
    mesh = _mesh_of(operands)
    if not mesh.empty:
        is_split = any(n > 1 for name, n in mesh.shape.items() if name not in mesh.manual_axes)
        return (split if is_split else alone)(*operands)
    if jax.device_count() == 1:
        return alone(*operands)

    # With jit's in_shardings, only the compiler learns of the mesh. It drops the branch not taken
    # unless that communicates, so the branch is cut off from the sharded arrays on both sides.
    def cut_off(*operands: Any) -> Any:
        return jax.tree.map(_if_alone_p.bind, alone(*jax.tree.map(_if_alone_p.bind, operands)))

    return lax.cond(_if_alone_p.bind(np.True_), cut_off, split, *operands)


def varying_like(tree: Any, *others: Any) -> Any:
    """Under ``shard_map``, mark each array as differing between devices wherever another does.

    A loop's first carry needs this, as do the operands of a primitive: the mark's transpose is
    what sums a shared operand's gradient over the devices.
    """
    axes = frozenset[str]().union(*(x.manual_axis_type.varying for x in _types((tree, others))))

    def marked(x: Any) -> Any:
        missing = axes - jax.typeof(x).manual_axis_type.varying
        return lax.pcast(x, tuple(sorted(missing)), to="varying") if missing else x

    return jax.tree.map(marked, tree) if axes else tree


def require_axis_name(axis_name: AxisName) -> None:
    try:
        lax.axis_size(() if axis_name is None else axis_name)
    except NameError:
        raise JaxopsError(
            "axis_name must name an axis of an enclosing shard_map or vmap (jit on sharded arrays "
            f"needs none), received {axis_name!r}"
        ) from None
