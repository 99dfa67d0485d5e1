"""Timing a call."""

import statistics
import time

_WARM_UPS = 3  # the allocator takes a few calls to stop asking for fresh pages


def median_seconds(call, wait=lambda result: result, budget=0.6, calls_per_sample=1, least=7):
    """The median time of one call, over ``least`` samples or more. Results are freed at once."""

    def sample():
        start = time.perf_counter()
        for _ in range(calls_per_sample - 1):
            call()
        wait(call())
        return (time.perf_counter() - start) / calls_per_sample

    for _ in range(_WARM_UPS):
        wait(call())
    samples, deadline = [], time.perf_counter() + budget
    while len(samples) < least or time.perf_counter() < deadline:
        samples.append(sample())
    return statistics.median(samples)
