import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxops as jo
import jaxops.nn.functional as F
from jaxops.static import InputSpec
from tests.samples import draw, f32

pytestmark = pytest.mark.usefixtures("quick_compiles")


def test_unknown_sizes_have_their_run_time_values():
    table = jnp.asarray(draw(40, 4, dtype=f32))

    def fn(x):
        batch, length, width = x.shape
        heads = (x + jo.to_tensor(table)[:length]).reshape([batch, length, 2, width // 2])
        return {"mean": heads.sum() / (batch * length), "rest": (jo.zeros(batch, 2), x.size)}

    captured = jo.jit.to_static(fn, input_spec=[InputSpec([None, None, 4], name="x")])
    for shape in [(3, 5, 4), (1, 40, 4)]:
        x = draw(*shape, dtype=f32)
        got = captured(x=x)
        assert_allclose(got["mean"], (x + table[: shape[1]]).sum(2).mean(), rtol=1e-4)
        assert got["rest"][0].shape == (shape[0], 2) and got["rest"][1] == x.size
    assert not captured.params and "reshape" in str(captured.program)


def test_a_slice_of_an_unknown_size_may_be_shorter_than_asked():
    fn = jo.jit.to_static(lambda x: x[:5].sum() / x[:5].shape[0], [InputSpec([None])])
    assert fn(jnp.ones(3)) == fn(jnp.ones(9)) == 1
    pooled = jo.jit.to_static(lambda x: F.max_pool1d(x, 12).squeeze(), [InputSpec([3, 2, None])])
    assert pooled(jnp.ones((3, 2, 24))).shape == (3, 2, 2)


def test_tensors_from_outside_are_live_parameters():
    weight = jo.to_tensor([[1.0], [2.0]])

    @jo.jit.to_static(input_spec=[InputSpec([None, 2])])
    def fn(x):
        return F.linear(x, weight * 2)

    x = jo.to_tensor([[1.0, 1.0]])
    assert fn(x).tolist() == [[6]] and isinstance(fn(x), jo.Tensor)
    weight[0] = 3.0
    assert fn(x).tolist() == [[10]]
    (gradient,) = jo.grad(lambda params: fn.apply(params, x).sum())(fn.params).values()
    assert gradient.tolist() == [[2], [2]]


def test_writes_in_a_captured_function_take_effect_or_raise():
    def fn(x):
        y = x * 2
        y.add_(1)
        y[0] = 0
        return y

    spec = [InputSpec([None])]
    assert jo.jit.to_static(fn, spec)(jnp.ones(2)).tolist() == [0, 3]
    for write in (
        lambda x: x.add_(1),
        lambda x: (x * 2)[:1].add_(1),
        lambda x: (x * 2).reshape([-1, 1]).add_(1),
    ):
        with pytest.raises(ValueError, match="clone it first"):
            jo.jit.to_static(write, spec)(jnp.ones(2))


def test_a_model_checks_its_inputs():
    table = draw(5, 2, dtype=f32)
    fn = jo.jit.to_static(lambda ids: F.embedding(ids, table), [InputSpec([None], "int64", "ids")])
    scaled = jo.jit.to_static(lambda x, shift=0, by=1: x * by + shift, [InputSpec([])])
    assert_allclose(jax.jit(fn)(np.array([4, 1])), table[[4, 1]])
    for call, says in [
        (lambda: fn(np.array([5])), r"embedding: x must be in \[0, 5\)"),
        (lambda: fn(np.array([2**40])), "does not fit int32"),
        (lambda: fn(f32([1])), "input 'ids' must have dtype int64"),
        (lambda: fn(np.array([[1]])), r"input 'ids' must have shape \[-1\]"),
        (lambda: fn(), r"the inputs must be \['ids'\]"),
        (lambda: scaled(f32(1), by=3), r"\['by'\] cannot be passed"),
        (lambda: fn.apply({"w": 1}, np.array([1])), r"differs in \['w'\]"),
        (lambda: jo.jit.to_static(lambda x: x if x > 0 else -x, [InputSpec([])])(1.0), "nn.cond"),
    ]:
        with pytest.raises(ValueError, match=says):
            call()


def test_shapes_that_depend_on_data_work_outside_jit_only():
    fn = jo.jit.to_static(lambda x: x[x > 0].sum(), [InputSpec([None])])
    assert jax.grad(fn)(jnp.array([1.0, -1.0])).tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"nonzero: .* not known under jit"):
        jax.jit(fn)(jnp.ones(2))


def test_autocast_applies_where_an_op_was_added_or_where_it_runs():
    def partly(x):
        with jo.amp.auto_cast(dtype="bfloat16"):
            low = x @ x
        return low, x @ x

    fn, x = jo.jit.to_static(partly, [InputSpec([2, 2])]), jnp.eye(2)
    with jo.amp.auto_cast(dtype="float16"):
        assert [y.dtype for y in fn(x)] == [jo.bfloat16, jo.float16]
    assert [y.dtype for y in fn(x)] == [jo.bfloat16, f32]
