import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxops import amp, optimizer
from tests.devices.spread import make_mesh


def check_skipped_together():
    @jax.jit
    @jax.shard_map(mesh=make_mesh(), in_specs=P("data"), out_specs=(P("data"), P(), P()))
    def step(params, grads):
        scaler = amp.GradScaler(init_loss_scaling=4)
        return scaler.step(optimizer.sgd, params, grads, {}, axis_name="data", learning_rate=1.0)

    ones = np.ones(4, np.float32)
    for last, value, scale in [(1, 0.75, 4), (np.inf, 1, 2)]:
        params, _, scaler = step(ones, np.float32([1, 1, 1, last]))
        assert params.tolist() == [value] * 4 and scaler.loss_scaling == scale


def test_an_overflow_in_one_shard_skips_the_step_in_all(on_four_devices):
    on_four_devices(check_skipped_together)
