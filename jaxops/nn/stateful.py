"""Functions that write state back. Each wraps a pure op in ``jaxops.ops``."""

from typing import Any

from jaxops.core import publish
from jaxops.core.handles import Box
from jaxops.core.inplace import read_state, write_states
from jaxops.core.keywords import accepting
from jaxops.core.meshes import AxisName
from jaxops.errors import blaming
from jaxops.ops import lookup, norm


@publish("nn.functional.batch_norm")
def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.9,
    epsilon: Any = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
    *,
    axis_name: AxisName = None,
) -> Any:
    """Batch normalisation that updates the running statistics in place while training.

    To be updated they must be Tensors, Variables or ``jax.Ref``s; ``None`` tracks nothing. For
    immutable arrays use ``jaxops.ops.batch_norm``, which returns the new statistics. Under
    ``shard_map`` or ``vmap``, ``axis_name`` makes the batch span that axis too.

    >>> mean, var = jaxops.to_tensor([0.0]), jaxops.to_tensor([1.0])
    >>> y = F.batch_norm(jaxops.to_tensor([[1.0], [5.0]]), mean, var, training=True, momentum=0.5)
    >>> mean.numpy().tolist(), var.numpy().tolist()
    ([1.5], [2.5])
    """
    result = norm.batch_norm(
        x, read_state(running_mean), read_state(running_var), weight, bias,
        training, momentum, epsilon, data_format, use_global_stats, axis_name=axis_name,
    )  # fmt: skip
    if norm.uses_batch_statistics(training, use_global_stats):
        with blaming("batch_norm"):
            write_states(
                "use jaxops.ops.batch_norm, which returns the new statistics",
                running_mean=(running_mean, result.running_mean),
                running_var=(running_var, result.running_var),
            )
    return result.y


@publish("nn.functional.embedding")
@accepting(input="x")
def embedding(
    x: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Any:
    """The rows of ``weight`` that the ids in ``x`` name. Row ``padding_idx`` reads as zeros.

    With ``max_norm``, those rows are first scaled down to that norm, in place if ``weight`` is a
    Tensor. ``sparse`` does not change the gradient's values, and JAX always stores it densely.

    >>> F.embedding(jnp.array([1, 0]), jnp.array([[1.0], [2.0]])).tolist()
    [[2.0], [1.0]]
    """
    if max_norm is None or (isinstance(max_norm, int | float) and max_norm == 0):  # as in Paddle
        return lookup.embedding(x, weight, padding_idx, scale_grad_by_freq)
    table = lookup.embedding_renorm(x, weight, max_norm, norm_type)
    rows = lookup.embedding(x, table, padding_idx, scale_grad_by_freq)
    if isinstance(weight, Box) and isinstance(table, Box):
        weight.store(table.array)
    return rows
