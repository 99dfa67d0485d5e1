import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxops.testing import check_op
from tests.samples import draw, f16, positive
from tests.testing.planted import sloped

wrong_when_mapped = jax.custom_batching.custom_vmap(lambda x: jnp.sin(x))
wrong_when_mapped.def_vmap(lambda size, batched, x: (jnp.sin(x[::-1]), True))
reverse_only = jax.custom_vjp(lambda x: jnp.sin(x))
reverse_only.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jnp.cos(x),))

FAULTS = {
    "value against the reference: 6 of 6": lambda x: jnp.sin(x) * (1 + 1e-7),
    r"shape \[6, 1\], expected \[6\]": lambda x: jnp.sin(x)[:, None],
    "wrong gradient": sloped(jnp.sin, jnp.sin),
    "order=2": sloped(jnp.sin, lambda x: lax.stop_gradient(jnp.cos(x))),
    "against eager": lambda x: jnp.sin(x) + isinstance(x, jax.core.Tracer),
    "vmap against eager": sloped(wrong_when_mapped, jnp.cos),
    "float16 values": lambda x: jnp.sin(x) * 300 * 3000 / 900_000 if x.dtype == f16 else jnp.sin(x),
    "float64 result": lambda x: jnp.sin(x) * np.float64(1),
}


@pytest.mark.parametrize("says", FAULTS)
def test_each_kind_of_fault_is_caught(says):
    with pytest.raises(AssertionError, match=says):
        check_op(FAULTS[says], positive(6), reference=np.sin)


def test_a_plain_jax_function_with_attributes_passes():
    def fn(x, mask, *, axis):
        return {"total": jnp.where(mask, x, 0).sum(axis), "best": x.argmax(axis)}

    def reference(x, mask, *, axis):
        return {"total": (x * mask).sum(axis), "best": x.argmax(axis)}

    check_op(fn, draw(3, 4), draw(4) > 0, kwargs={"axis": 1}, reference=reference)


def test_checks_that_cannot_apply_must_be_skipped_by_name():
    with pytest.raises(TypeError, match="forward-mode"):
        check_op(reverse_only, draw(3))
    check_op(reverse_only, draw(3), skip=["fwd"])
    check_op(lambda x: x[x > 0], np.array([1.0, -1.0]), skip=["jit"])
    with pytest.raises(ValueError, match="skip must be one of"):
        check_op(jnp.sin, draw(3), skip=["forward"])
