"""Powers. XLA's general one is many times slower than products and square roots."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops import dtypes
from jaxops.core.meshes import varying_like
from jaxops.ops.partials import Elementwise, with_partials

_MOST_FACTORS = 64


def power(x: Array, exponent: float) -> Array:
    """``x ** exponent`` for a fixed exponent. A fractional power has a gradient of 0 at 0."""
    if float(exponent).is_integer():
        return x ** (int(exponent) if abs(exponent) <= _MOST_FACTORS else float(exponent))
    base = jnp.where(x == 0, 1, x)
    result = jnp.sqrt(base) if exponent == 0.5 else base**exponent
    return jnp.where(x == 0, 0 if exponent > 0 else jnp.inf, result)


def _by_squaring(x: Array, y: Array) -> Array:
    """A negative exponent gives a fraction, which truncates to 0 unless |x| is 1."""

    def use_bit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        power, square, bits = state
        return jnp.where(bits & 1, power * square, power), square * square, bits >> 1

    ones = jnp.ones(jnp.broadcast_shapes(x.shape, y.shape), x.dtype)
    start = (ones, x, jnp.where(y < 0, y & 1, y))
    power, _, _ = lax.while_loop(lambda state: state[2].any(), use_bit, varying_like(start))
    return jnp.where((y < 0) & (jnp.abs(x) != 1), 0, power)


def _with_shortcuts(general: Elementwise, x: Array, y: Array) -> Array:
    """The exponent is traced, which hides the common ones from XLA."""
    if y.ndim:
        return general(x, y)
    forms: dict[float, Elementwise] = {1: lambda x: x, 2: lambda x: x * x, 3: lambda x: x * x * x}
    if dtypes.is_float(x.dtype):
        forms[0.5] = lambda x: jnp.sqrt(jnp.where(x == -jnp.inf, jnp.inf, x))
    case = sum((y == exponent) * i for i, exponent in enumerate(forms, 1))
    return lax.switch(case, [lambda x: general(x, y), *forms.values()], x)


# x ** 0 is constant in x, and 0 ** y in y, but the usual formulas give 0 * inf there.
@with_partials(
    lambda _, x, y: y * float_power(jnp.where((x == 0) & (y == 0), 1, x), y - 1),
    lambda power, x, y: power * jnp.log(jnp.where(x == 0, 1, x)),
)
def float_power(x: Array, y: Array) -> Array:
    return _with_shortcuts(jnp.power, x, y)


def integer_power(x: Array, y: Array) -> Array:
    return _with_shortcuts(_by_squaring, x, y)
