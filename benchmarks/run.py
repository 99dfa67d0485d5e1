"""Time jaxops beside plain JAX, Paddle and PyTorch, and check that their results agree.

Each library runs in a process of its own, with every core. They take turns at each workload, so
that they meet the same load on the machine. Rows are printed worst first.
"""

import argparse
import contextlib
import random
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from libraries import LIBRARIES, Setting
from report import PEERS, draw, print_summary, print_times
from steps import STEPS
from timing import median_seconds
from workers import give_turn, start_worker, turns
from workloads import WORKLOADS as OPS

WORKLOADS = OPS | STEPS
TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2}  # as a share of the largest value


def measure(library, path, options):
    lib, found = LIBRARIES[library](Setting(options.device, options.dtype)), {}
    queued = 1 if options.device == "cpu" else 10  # a GPU's users do not wait for each call
    for name in filter(None, turns()):
        if library != "torch.compile" or name in STEPS:
            try:
                call = WORKLOADS[name](lib, options.seed, options.scale)
                start = time.perf_counter()
                result = lib.wait(call())
            except (RuntimeError, ValueError) as error:
                if library not in PEERS:
                    raise
                print(f"{library} cannot run {name}: {str(error).strip():.80}", file=sys.stderr)
                continue
            found[f"{name}/first"] = time.perf_counter() - start
            while isinstance(result, list | tuple):
                result = result[0]
            if not name.startswith("random"):
                values = lib.numpy(result).ravel()
                found[f"{name}/result"] = values[:: 1 + len(values) // 5003].copy()
            result = values = None
            budget = 2 if name in STEPS else 0.08
            found[name] = median_seconds(call, lib.wait, budget, queued, least=3)
            call = None
    np.savez(path, **found)


def one_round(libraries, names):
    """What a fresh process for each library found."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {library: Path(folder) / f"{library}.npz" for library in libraries}
        with contextlib.ExitStack() as stack:
            workers = [
                stack.enter_context(
                    start_worker(library == "paddle", *sys.argv[1:], "--worker", library, path)
                )
                for library, path in paths.items()
            ]
            for worker in workers:
                give_turn(worker, "")  # until all have started
            # What the allocator holds depends on what ran before, so each round has its own order.
            for name in random.sample(names, len(names)):
                print(f"timing {name}", file=sys.stderr)
                for worker in random.sample(workers, len(workers)):
                    give_turn(worker, name)
        return {library: dict(np.load(path)) for library, path in paths.items()}


def in_rounds(names, options):
    """For each library, the median of what its processes found."""
    rounds = [one_round(["jaxops", *options.against], names) for _ in range(options.rounds)]
    return {
        library: {key: np.median([found[library][key] for found in rounds], 0) for key in first}
        for library, first in rounds[0].items()
    }


def disagreements(names, results, tolerance):
    for name in [name for name in names if f"{name}/result" in results["jaxops"]]:
        ours = results["jaxops"][f"{name}/result"].astype(float)
        for library, found in results.items():
            theirs = found.get(f"{name}/result", ours)
            if (
                theirs.shape != ours.shape
                or not np.abs(theirs - ours).max() <= tolerance * np.abs(ours).max()
            ):
                yield f"{name}: {library} disagrees with jaxops"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="time only workloads that match")
    parser.add_argument("--against", nargs="+", choices=["jax", *PEERS], default=["jax", *PEERS])
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes")
    parser.add_argument("--scale", type=int, default=1, help="multiplies each batch")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=list(TOLERANCES), default="float32")
    parser.add_argument("--rounds", type=int, default=1, help="processes for each library")
    parser.add_argument("--chart", metavar="PNG", help="also draw a chart")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = [name for name in WORKLOADS if re.search(options.pattern, name)]
    if not names:
        parser.error(f"no workload matches {options.pattern!r}")
    if options.worker:
        return measure(*options.worker, options)
    results = in_rounds(names, options)
    print_times(results, names)
    print_summary(results, names)
    if options.chart:
        draw(results, names, options.chart)
    return "\n".join(disagreements(names, results, TOLERANCES[options.dtype])) or None


if __name__ == "__main__":
    sys.exit(main())
