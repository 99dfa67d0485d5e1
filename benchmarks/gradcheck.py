"""The gradient checker's time, with compilation, beside PyTorch's and as inputs grow."""

import time
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import torch

import jaxops.nn.functional as F
from jaxops.testing import GradientError, check_grad


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def layer_norm():
    rng = np.random.default_rng(0)
    args = [rng.normal(size=shape) for shape in [(32, 128), 128, 128]]
    tensors = [torch.tensor(x, requires_grad=True) for x in args]
    jnp.zeros(1).block_until_ready()  # start JAX's backend, as importing PyTorch starts its own
    ours = seconds(lambda: check_grad(lambda x, w, b: F.layer_norm(x, 128, w, b), *args))
    theirs = seconds(
        lambda: torch.autograd.gradcheck(
            lambda x, w, b: torch.nn.functional.layer_norm(x, [128], w, b), tensors
        )
    )
    print(f"(32, 128) layer norm: {ours:.2f} s, PyTorch {theirs:.2f} s, {theirs / ours:.1f}x")


def find_one_wrong_element(size):
    wrong = size * 2 // 3
    sine = jax.custom_jvp(lambda x: jnp.sin(x))
    sine.defjvps(lambda dx, _, x: dx * jnp.cos(x).at[wrong].multiply(1.001))
    try:
        check_grad(sine, np.random.default_rng(0).normal(size=size))
    except GradientError as error:
        if error.index == (wrong,):
            return
    raise SystemExit("the wrong element was not named")


def scaling():
    for size in (10**4, 10**5, 10**6):
        elapsed = seconds(lambda size=size: find_one_wrong_element(size))
        tracemalloc.start()
        find_one_wrong_element(size)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"one wrong element in {size:,}: {elapsed:.2f} s, {peak / 1e6:.0f} MB of host arrays")


if __name__ == "__main__":
    layer_norm()
    scaling()
