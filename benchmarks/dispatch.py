"""The cost of calling a tiny op through each interface, beside a bare ``jax.jit`` call."""

import jax
import jax.numpy as jnp
import numpy as np
from timing import median_seconds

import jaxops
import jaxops.nn.functional as F

OPS = {
    "exp(x)": (lambda x: jaxops.exp(x), jnp.exp),
    "add(x, x)": (lambda x: jaxops.add(x, x), lambda x: x + x),
    "softmax(x, axis=-1)": (lambda x: F.softmax(x, axis=-1), jax.nn.softmax),
}


def interfaces(ours, plain):
    host = np.ones(8, np.float32)
    array, tensor, bare = jnp.array(host), jaxops.to_tensor(host), jax.jit(plain)
    program, executor = jaxops.static.Program(), jaxops.static.Executor()
    with jaxops.static.program_guard(program):
        out = ours(jaxops.static.data("x", [8]))

    def call_bare(x):  # the same depth of Python calls as `ours`
        return bare(x)

    return {
        "jax.jit": lambda: call_bare(array),
        "function": lambda: ours(array),
        "Tensor": lambda: ours(tensor),
        "Executor": lambda: executor.run(program, {"x": host}, [out]),
    }


if __name__ == "__main__":
    print("| µs | jax.jit | function | Tensor | Executor |\n|---|---|---|---|---|")
    for name, pair in OPS.items():
        calls = interfaces(*pair).values()
        times = [median_seconds(call, jax.block_until_ready, 0.3, 500) for call in calls]
        print(f"| {name} |", *(f"{1e6 * t:.1f} ({t / times[0]:.2f}x) |" for t in times))
