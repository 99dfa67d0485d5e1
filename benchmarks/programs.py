"""What the Executor adds to a compiled call, and how a Program's cost grows with its length."""

import itertools
import time

import jax
import numpy as np
from timing import median_seconds

import jaxops
from jaxops import static

X, RATE = np.ones((4, 8), np.float32), 1e-6


def chain(x, weights, length):
    """``length`` ops, with constants that all differ so that no result is reused."""
    for i in range(length // 4):
        x = jaxops.tanh(jaxops.matmul(x, weights[i % len(weights)]) * (1 + 1 / (i + length))) + x
    return x


def build(length, parameters, trains=False):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        weights = [static.create_parameter([8, 8], "float32") for _ in range(parameters)]
        out = chain(static.data("x", [None, 8]), weights, length)
        if trains:
            static.minimize(out := jaxops.mean(out), "sgd", RATE)
    static.Executor().run(startup)
    return main, out


def bare_call(weights, trains):
    length = 4 * len(weights)
    forward = jax.jit(lambda weights, x: chain(x, weights, length))

    @jax.jit
    def step(weights, x):
        loss, grads = jax.value_and_grad(lambda weights: jaxops.mean(forward(weights, x)))(weights)
        return loss, [w - RATE * grad for w, grad in zip(weights, grads, strict=True)]

    def train():
        loss, weights[:] = step(weights, X)
        return np.array(loss)

    return train if trains else lambda: np.array(forward(weights, X))


def overhead(parameters, trains):
    """Both take a NumPy array and give one back. Short turns keep the machine's load alike."""
    (program, out), executor = build(4 * parameters, parameters, trains), static.Executor()
    weights = [x for x in program.state_dict().values() if x.shape == (8, 8)]
    calls = bare_call(weights, trains), lambda: executor.run(program, {"x": X}, [out])
    bare, ours = np.transpose([[median_seconds(c, budget=0.01) for c in calls] for _ in range(150)])
    return 1e6 * np.median([bare, ours, ours - bare], 1)


def growth(length):
    jax.clear_caches()
    start = time.perf_counter()
    (program, out), executor = build(length, 4), static.Executor()
    built = time.perf_counter()
    executor.run(program, {"x": X}, [out])
    compiled = time.perf_counter()
    again = median_seconds(lambda: executor.run(program, {"x": X}, [out]))
    return built - start, compiled - built, 1e3 * again


if __name__ == "__main__":
    print("| Parameters | Trains | jax.jit, µs | Executor, µs | Added, µs |\n" + "|---" * 5 + "|")
    for trains, count in itertools.product(("no", "yes"), (1, 10, 50, 200)):
        bare, ours, added = overhead(count, trains == "yes")
        print(f"| {count} | {trains} | {bare:.1f} | {ours:.1f} | {added:.1f} |")
    print("\n| Ops | Build, s | First run, s | Later runs, ms |\n|---|---|---|---|")
    for length in (500, 5000):
        print(f"| {length:,} |", *(f"{value:.2f} |" for value in growth(length)))
