"""Products that are right on CPU, and whose derivatives run on XLA's fast kernels too.

A half-precision product that accumulates in float32 has a float32 cotangent, so JAX computes its
gradients in float32, at half the speed or less. And the gradient of a weight sums over the rows of
both operands, for which XLA's CPU backend has only a slow kernel.

Worse, up to JAX 0.12.0 a product that XLA joins to a nearby sum on CPU may be wrong: it reads stray
memory if its second operand is a broadcast number, as ``ones`` is. So large ones are fenced there.

This primitive is ``dot_general`` with the cotangent rounded first, and the operands arranged. Its
rules trace JAX's own and swap the primitive back in, so shardings carry over.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.export import is_symbolic_dim
from jax.extend.core import Literal, jaxpr_as_fun
from jax.interpreters import ad, batching

from jaxops import dtypes
from jaxops.core.checks import is_fixed
from jaxops.core.fusion import JOINS_SUMS_SAFELY, fenced, row_major, zero_after
from jaxops.dtypes import DType
from jaxops.ops.primitives import Target, define

Axes: TypeAlias = tuple[int, ...]

_LEAST_FOR_KERNEL = 2**10  # elements in the largest array
_LEAST_TO_ARRANGE = 2**12  # elements in the smaller operand
_TASK = 2**16  # what YNNPACK lets one thread read, or write, of a product
_LEAST_SHARED_WORK, _LEAST_TO_SUM = 2**22, 2**12
_PART_DEPTHS = (*range(512, 127, -1), *range(513, 1025))  # the best first


def _reaches_kernel(operands: Sequence[Array]) -> bool:
    return any(is_symbolic_dim(x.size) or x.size >= _LEAST_FOR_KERNEL for x in operands)


def with_tuned_products(
    fn: Callable[..., Array], dtype: DType, *operands: Array, is_stacked: bool = False
) -> Array:
    """``fn(*operands)``, which is linear in each. Its products keep to ``dtype`` backwards too.

    ``is_stacked`` says that both factors are stacks of matrices, or will be under ``vmap``.
    """
    if dtype in (dtypes.float16, dtypes.bfloat16):
        return _swapping_products(fn, operands, dtype)
    if dtype not in (dtypes.float32, dtypes.float64):
        return fn(*operands)
    if is_stacked or not _reaches_kernel(operands):  # vmap may yet make it large
        return _swapping_products(fn, operands, dtype)
    # Traced now, since the rule may run after the caller's choice of precision has ended.
    traced = jax.make_jaxpr(fn)(*operands)

    def native(*operands: Array) -> Array:
        result: Array = jaxpr_as_fun(traced)(*operands)[0]
        return result

    def on_cpu(*operands: Array) -> Array:
        def relaxed(*operands: Array) -> Array:
            return _replacing_products(native, operands, _in_any_order)

        return relaxed(*operands) if JOINS_SUMS_SAFELY else fenced(relaxed, *operands)

    def value(*operands: Array) -> Array:
        result: Array = lax.platform_dependent(*operands, cpu=on_cpu, default=native)
        return result

    # The value stays a dot_general, which is what jax.checkpoint's policies look for.
    def rule(operands: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
        terms = [
            _swapping_products(native, (*operands[:i], dx, *operands[i + 1 :]), dtype)
            for i, dx in enumerate(tangents)
            if not isinstance(dx, SymbolicZero)
        ]
        result = value(*operands)
        return result, functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(result)

    product = jax.custom_jvp(value)
    product.defjvp(rule, symbolic_zeros=True)
    return product(*operands)


def _swapping_products(
    fn: Callable[..., Array], operands: Sequence[Array], dtype: DType, rounding: bool = False
) -> Array:
    def swapped(a: Array, b: Array, **params: Any) -> Any:
        if rounding or a.dtype == b.dtype == dtype:
            return _dot_p.bind(a.astype(dtype), b.astype(dtype), **params)
        return _native(a, b, **params)

    return _replacing_products(fn, operands, swapped)


def _replacing_products(
    fn: Callable[..., Array], operands: Sequence[Array], product: Callable[..., Array]
) -> Array:
    """``fn(*operands)``, with ``product`` in the place of each ``dot_general``."""
    traced = jax.make_jaxpr(fn)(*operands)
    jaxpr = traced.jaxpr
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*traced.consts, *operands), strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        primitive, inputs = equation.primitive, [read(x) for x in equation.invars]
        bind: Any = product if primitive is lax.dot_general_p else primitive.bind
        results = bind(*inputs, **equation.params)
        results = results if primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    result: Array = read(jaxpr.outvars[0])
    return result


def _native(a: Array, b: Array, **params: Any) -> Any:
    return lax.dot_general_p.bind(a, b, **params)


def _relaxed(params: dict[str, Any]) -> dict[str, Any]:
    """A CPU always has full precision. Asking for it slows a vector's product 30x in JAX 0.12."""
    is_highest = params["precision"] == (lax.Precision.HIGHEST,) * 2
    return params | {"precision": None} if is_highest else params


def _in_any_order(a: Array, b: Array, **params: Any) -> Any:
    return _native(a, b, **_relaxed(params))


def _arranged(x: Array, batch: Axes, summed: Axes, *, last: bool) -> tuple[Array, Axes, Axes]:
    """``x`` with its batch axes first and its summed axes last or next, and where those now lie."""
    free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
    order = [*batch, *free, *summed] if last else [*batch, *summed, *free]
    return x.transpose(order), tuple(map(order.index, batch)), tuple(map(order.index, summed))


def _half(a: Array, b: Array, *, dimension_numbers: Any, **params: Any) -> Any:
    """XLA has a bfloat16 kernel for CPU, but only for a first operand that is not transposed.

    It folds neighbouring transpositions into a product even so, and then falls back to float32, or
    fails with "Unsupported element type". It cannot fold into a branch that it cannot foresee.
    """
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    if a.dtype != dtypes.bfloat16 or not _reaches_kernel((a, b)):
        a, b = a.astype(dtypes.float32), b.astype(dtypes.float32)
        return _native(a, b, dimension_numbers=dimension_numbers, **params)
    a, a_batch, a_summed = _arranged(a, a_batch, a_summed, last=True)
    b, b_batch, b_summed = _arranged(b, b_batch, b_summed, last=b.ndim - 1 in b_summed)
    numbers = ((a_summed, b_summed), (a_batch, b_batch))
    product: Any = functools.partial(_native, dimension_numbers=numbers, **params)
    always = lax.optimization_barrier(np.True_)
    return lax.cond(always, product, lambda a, b: jnp.zeros_like(product(a, b)), a, b)


def _across_threads(products: Array, left: Array) -> Array:
    """The products of the stack ``left`` with another, with the stack shared between threads.

    In JAX 0.10 they share only each product, so small ones run on one thread. They do share the
    stack if a sum joins the kernel, even a sum of zeros.
    """
    depth = left.shape[-1]
    if jax.__version_info__ >= (0, 11) or products.ndim < 3 or not is_fixed(products.size, depth):
        return products
    short, long = sorted(products.shape[-2:])
    half = 2 ** (long - 1).bit_length() // 2  # a task doubles until it reaches the limit
    is_one_task = max((short + half) * min(depth, 1024), short * half) < _TASK
    is_many = products.size >= max(_TASK, 4 * short * long, _LEAST_SHARED_WORK // max(depth, 1))
    if not (is_one_task and is_many):
        return products
    rows = products.size // products.shape[-1]
    # Made from an operand, or XLA would take the sum out of a loop, or share it between products.
    zeros = jnp.full((*products.shape[:-1], 2 + _LEAST_TO_SUM // rows), zero_after(left))
    return products - lax.optimization_barrier(zeros).sum(-1, keepdims=True)


def cpu_matmul(a: Array, b: Array, *, transpose_b: bool = False) -> Array:
    """``a @ b``, for a form that runs only on CPU."""
    return fenced(lambda a, b: _across_threads(a @ (b.mT if transpose_b else b), a), a, b)


def suits_parts(depth: int, rows: int, columns: int) -> bool:
    """Whether a part of a product's sum, this deep, writes far less than it reads."""
    return 2 * rows * columns <= depth * (rows + columns)


def _part_depth(a: Array, b: Array) -> int | None:
    """In JAX 0.12, ``a.T @ b`` is up to twice as fast in parts that stay in the cache."""
    if jax.__version_info__ < (0, 12) or a.ndim > 2 or not is_fixed(a.size, b.size):
        return None
    depths = (n for n in _PART_DEPTHS if len(a) > n and len(a) % n == 0)
    return next((n for n in depths if suits_parts(n, a.shape[1], b.shape[1])), None)


def summed_over_rows(a: Array, b: Array, precision: Any = None) -> Array:
    """``a.mT @ b`` on CPU, which is up to twice as fast with the smaller operand first.

    XLA's kernel for it is slow on batches, so there the operand is transposed beforehand. The
    barriers keep XLA from folding these forms away.
    """
    if depth := _part_depth(a, b):
        stacks = (x.reshape(-1, depth, x.shape[1]) for x in (a, b))
        return fenced(lambda a, b: jnp.matmul(a.mT, b, precision=precision), *stacks).sum(0)
    is_swapped = is_fixed(a.shape[-1], b.shape[-1]) and b.shape[-1] < a.shape[-1]
    first, second = (b.mT, a) if is_swapped else (a.mT, b)
    first = first if a.ndim == 2 else lax.optimization_barrier(first)
    product = _across_threads(jnp.matmul(first, second, precision=precision), first)
    product = lax.optimization_barrier(product)
    return product.mT if is_swapped else product


def _over_rows(a: Array, b: Array, *, dimension_numbers: Any, **params: Any) -> Array:
    """A float32 product whose first operand is not summed along its last axis."""
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a = _arranged(a, a_batch, a_summed, last=False)[0]
    b = _arranged(b, b_batch, b_summed, last=False)[0]
    start, stop = len(a_batch), len(a_batch) + len(a_summed)
    shape = a.shape[:start] + a.shape[stop:] + b.shape[stop:]
    a, b = (lax.collapse(lax.collapse(x, stop), start, stop) for x in (a, b))
    return summed_over_rows(a, b, params["precision"]).reshape(shape)


def _on_cpu(target: Target, a: Array, b: Array, **params: Any) -> Any:
    product: Any = functools.partial(_arranged_product, target, **_relaxed(params))
    is_large = _reaches_kernel((a, b, jax.eval_shape(functools.partial(_native, **params), a, b)))
    has_own_fence = a.dtype == dtypes.bfloat16 and _reaches_kernel((a, b))  # in _half
    if JOINS_SUMS_SAFELY or has_own_fence or not is_large:
        return product(a, b)
    return fenced(product, *(row_major(x) if x.ndim > 2 else x for x in (a, b)))


def _arranged_product(target: Target, a: Array, b: Array, **params: Any) -> Any:
    if a.dtype.itemsize < 4:
        return _half(a, b, **params)
    (a_summed, _), (batch, _) = params["dimension_numbers"]
    is_large = is_fixed(a.size, b.size) and min(a.size, b.size) >= _LEAST_TO_ARRANGE
    if not (target.is_alone and is_large and a_summed):
        return _native(a, b, **params)
    if a.ndim - 1 not in a_summed:
        return _over_rows(a, b, **params)
    product = _native(a, b, **params)
    is_stack = len(a_summed) == 1 and a.ndim == b.ndim == len(batch) + 2
    return _across_threads(product, a) if is_stack else product


def _abstract(a: Any, b: Any, **params: Any) -> Any:
    return lax.dot_general_p.abstract_eval(a, b, **params)[0]


def _transpose(position: int, cotangent: Array, a: Any, b: Any, **params: Any) -> Array:
    wanted, other = (b, a) if position else (a, b)

    def gradient(cotangent: Array, other: Array) -> Array:
        def product(x: Array) -> Any:
            return _native(*((other, x) if position else (x, other)), **params)

        result: Array = jax.linear_transpose(product, wanted.aval)(cotangent)[0]
        return result

    return _swapping_products(gradient, (cotangent, other), other.dtype, rounding=True)


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], **params: Any
) -> tuple[Array, int]:
    mapped = jax.vmap(functools.partial(_native, **params), tuple(axes))
    return _swapping_products(mapped, operands, operands[0].dtype), 0


_dot_p = define("jaxops_dot", _native, _on_cpu, result_type=_abstract)
ad.defbilinear(_dot_p, functools.partial(_transpose, 0), functools.partial(_transpose, 1))
batching.primitive_batchers[_dot_p] = _batch
