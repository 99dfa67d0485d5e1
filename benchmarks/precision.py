"""Time the training step of examples/language_model.py in float32 and under auto_cast.

bfloat16 pays on a CPU that has bfloat16 instructions. float16 has no fast products on CPU.
"""

import argparse
import re
import runpy
import statistics
import time
from pathlib import Path

import jax
import numpy as np

MODEL = runpy.run_path(str(Path(__file__).parent.parent / "examples/language_model.py"))


def bfloat16_products(hlo):
    """How many of the compiled products read bfloat16 operands, and how many there are."""
    kinds = dict(re.findall(r"(%\S+) = (\w+)\[", hlo))
    operands = re.findall(r" dot\((%[^,]+),", hlo)
    return sum(kinds[name] == "bf16" for name in operands), len(operands)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in dict(width=512, layers=2, context=128, batch=16, rounds=7).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--dtypes", nargs="+", choices=MODEL["DTYPES"], default=MODEL["DTYPES"][:2])
    a = parser.parse_args()
    rng = np.random.default_rng(0)
    windows = MODEL["sample_windows"](MODEL["load_text"](), a.batch, a.context, rng)
    carries = {dtype: MODEL["start"](a.width, a.layers, a.context, dtype) for dtype in a.dtypes}
    steps = {
        dtype: MODEL["train_step"].lower(carry, windows, 1e-3, dtype).compile()
        for dtype, carry in carries.items()
    }
    times = {dtype: [] for dtype in steps}
    for _ in range(1 + a.rounds):  # in turns, so that a change of load reaches all alike
        for dtype, step in steps.items():
            wall, cpu = time.perf_counter(), time.process_time()
            carries[dtype] = jax.block_until_ready(step(carries[dtype], windows, 1e-3))
            times[dtype].append((time.perf_counter() - wall, time.process_time() - cpu))
    print(
        "| dtype | step, ms | CPU time, ms | scratch, MB | bfloat16 products |\n" + "|---" * 5 + "|"
    )
    for dtype, step in steps.items():
        wall, cpu = (1e3 * statistics.median(t) for t in zip(*times[dtype][1:], strict=True))
        scratch = step.memory_analysis().temp_size_in_bytes / 1e6
        low, count = bfloat16_products(step.as_text())
        print(f"| {dtype} | {wall:.0f} | {cpu:.0f} | {scratch:.0f} | {low} of {count} |")


if __name__ == "__main__":
    main()
