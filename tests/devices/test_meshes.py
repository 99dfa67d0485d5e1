"""Eager calls, meshes of two axes, named axes and random draws."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxops
import jaxops.nn.functional as F
from jaxops.errors import JaxopsError, OutOfRangeError
from tests.devices.hot_ops import KEY
from tests.devices.spread import assert_batch_stays_put, assert_same, make_mesh, put

rng = np.random.default_rng(0)
X, TABLE = rng.standard_normal((8, 6), np.float32), rng.standard_normal((5, 6), np.float32)
IDS = np.arange(8, dtype=np.int32) % 5


def eager_calls(x, ids, table):
    tensor = jaxops.to_tensor(x)
    tensor.add_(F.embedding(ids, table))
    tensors = tensor.sort().numpy(), tensor[2:5].numpy()
    return *tensors, jaxops.full_like(x, 2), jaxops.masked_select(x, x > 0)


def gradient(ids, table):
    return jax.grad(lambda table: F.cross_entropy(F.embedding(ids, table), ids))(table)


def check_eager(kind, is_set):
    mesh, want = make_mesh(kind), eager_calls(X, IDS, TABLE)
    want_gradient = gradient(IDS, TABLE)
    x, ids, table = put(X, mesh, "data"), put(IDS, mesh, "data"), put(TABLE, mesh)
    with jax.set_mesh(mesh) if is_set else contextlib.nullcontext():
        assert_same(eager_calls(x, ids, table), want)
        if is_set or kind == "auto":  # JAX's own eager grad needs an Explicit mesh to be set
            assert_same(gradient(ids, table), want_gradient)
        assert F.embedding(ids, table).sharding.is_equivalent_to(x.sharding, 2)
        with pytest.raises(OutOfRangeError, match="received 5"):
            F.embedding(ids + 1, table)
        with pytest.raises(JaxopsError, match="cannot broadcast"):
            jaxops.add(x, table)
        with pytest.raises(JaxopsError, match="positive"):
            jaxops.linalg.cholesky(put(-np.ones((4, 1, 1), np.float32), mesh, "data"))


@pytest.mark.parametrize(
    ("kind", "is_set"), [("auto", False), ("explicit", False), ("explicit", True)]
)
def test_eager_calls(on_four_devices, kind, is_set):
    on_four_devices(check_eager, kind, is_set)


def check_two_axes():
    def block(q, w):
        heads = F.scaled_dot_product_attention(q, q, q, is_causal=True)
        return F.linear(jaxops.flatten(heads, 2), w)  # contracts over the sharded heads

    mesh, run = jax.make_mesh((2, 2), ("data", "model")), jax.jit(block)
    q, w = rng.standard_normal((4, 5, 2, 3), np.float32), TABLE.T
    sharded = put(q, mesh, "data", None, "model"), put(w, mesh, "model")
    compiled = run.lower(*sharded).compile()
    got = compiled(*sharded)
    assert_same(got, run(q, w))
    assert got.sharding.spec == P("data", None, None)
    assert_batch_stays_put(compiled, got.size // 2)


def test_heads_on_a_second_axis(on_four_devices):
    on_four_devices(check_two_axes)


def check_vmap():
    def per_sample(x, w):
        return jax.grad(lambda w: jaxops.sort(F.conv1d(x[None], w))[..., 0].sum())(w)

    mesh, run = make_mesh("explicit"), jax.jit(jax.vmap(per_sample, (0, None)))
    x, w = X.reshape(8, 1, 6), TABLE[:, None, :3]
    assert_same(run(put(x, mesh, "data"), put(w, mesh)), run(x, w))


def test_vmap_over_a_sharded_axis(on_four_devices):
    on_four_devices(check_vmap)


def check_draws():
    def draws():
        return jaxops.randn([8, 12], key=KEY), jaxops.randint(0, 1000, [8, 12], key=KEY)

    want = draws()
    for spec in P("data"), P(None, "data"):
        got = jax.jit(draws, out_shardings=jax.NamedSharding(make_mesh(), spec))()
        np.testing.assert_array_equal(got, want)


def test_draws_do_not_depend_on_the_sharding(on_four_devices):
    on_four_devices(check_draws)


def normalised(x, gain, axis_name=None):
    return jaxops.ops.batch_norm(x, gain, gain, gain, training=True, axis_name=axis_name)


def test_batch_norm_spans_a_vmapped_axis():
    def in_parts(x, gain):
        parts = jax.vmap(lambda x: normalised(x, gain, "parts"), axis_name="parts")(
            x.reshape(4, 2, 6)
        )
        return jax.tree.map(lambda y: y[0], parts)._replace(y=parts.y.reshape(x.shape))

    def derivatives(fn):
        gradient = jax.grad(lambda *xs: sum(jnp.sin(y).sum() for y in fn(*xs)), (0, 1))
        return jax.jit(lambda *xs: (fn(*xs), jax.jvp(gradient, xs, (X[::-1], TABLE[1]))))(
            X, TABLE[0]
        )

    assert_same(derivatives(in_parts), derivatives(normalised))


def check_large_mean():
    x, mesh = X + 1e4, make_mesh()

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("data"), out_specs=P())
    def variance(x):
        mean, var = jax.new_ref(jnp.zeros(6)), jax.new_ref(jnp.ones(6))
        F.batch_norm(x, mean, var, training=True, momentum=0.0, axis_name="data")
        return var[...]

    np.testing.assert_allclose(variance(x), x.astype(np.float64).var(0), rtol=1e-4)


def test_the_variance_across_devices_does_not_cancel(on_four_devices):
    on_four_devices(check_large_mean)


def test_an_unbound_axis_name_is_refused():
    with pytest.raises(JaxopsError, match=r"batch_norm: axis_name must name .* received 'data'"):
        F.batch_norm(X, None, None, training=True, axis_name="data")
