"""What the Executor adds to a compiled call, and how a Program's cost grows with its length."""

import time

import jax
import numpy as np
from timing import median_seconds

import jaxops
from jaxops import static

X = np.ones((4, 8), np.float32)


def chain(x, weights, length):
    """``length`` ops, with constants that all differ so that no result is reused."""
    for i in range(length // 4):
        x = jaxops.tanh(jaxops.matmul(x, weights[i % len(weights)]) * (1 + 1 / (i + length))) + x
    return x


def build(length, parameters):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        weights = [static.create_parameter([8, 8], "float32") for _ in range(parameters)]
        out = chain(static.data("x", [None, 8]), weights, length)
    static.Executor().run(startup)
    return main, out


def overhead(parameters):
    """Both take a NumPy array and give one back."""
    (program, out), executor = build(4 * parameters, parameters), static.Executor()
    weights = list(program.state_dict().values())
    bare = jax.jit(lambda x, weights: chain(x, weights, 4 * parameters))
    calls = (lambda: np.array(bare(X, weights))), lambda: executor.run(program, {"x": X}, [out])
    rounds = [
        [median_seconds(call, budget=0.1, calls_per_sample=50) for call in calls] for _ in range(11)
    ]
    return 1e6 * np.median(rounds, 0)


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
    print("| Parameters | jax.jit, µs | Executor, µs | Added, µs |\n|---|---|---|---|")
    for count in (1, 10, 50, 200):
        bare, ours = overhead(count)
        print(f"| {count} | {bare:.1f} | {ours:.1f} | {ours - bare:.1f} |")
    print("\n| Ops | Build, s | First run, s | Later runs, ms |\n|---|---|---|---|")
    for length in (500, 5000):
        print(f"| {length:,} |", *(f"{value:.2f} |" for value in growth(length)))
