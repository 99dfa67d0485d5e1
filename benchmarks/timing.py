"""Timing a call."""

import statistics
import time


def median_seconds(call, wait=lambda result: result, budget=0.6, calls_per_sample=1, least=7):
    """The median time of one call, over ``least`` samples or more after a warm-up."""
    wait(call())
    samples, deadline = [], time.perf_counter() + budget
    while len(samples) < least or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls_per_sample):
            result = call()
        wait(result)
        samples.append((time.perf_counter() - start) / calls_per_sample)
    return statistics.median(samples)
