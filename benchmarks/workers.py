"""Running a library in a process of its own."""

import os
import subprocess
import sys

_DONE = "turn over"


def run_worker(needs_paddle, *arguments, start=subprocess.run, **options):
    """This script again, with every core.

    Paddle has no build for Python 3.14 or later, so ``PADDLE_PYTHON`` may name another Python.
    """
    python = os.environ.get("PADDLE_PYTHON", sys.executable) if needs_paddle else sys.executable
    threads = {"OMP_NUM_THREADS": str(os.cpu_count())}  # Paddle otherwise uses one
    return start([python, sys.argv[0], *arguments], env=os.environ | threads, **options)


def start_worker(needs_paddle, *arguments):
    """A worker that takes its jobs from ``turns``, one for each ``give_turn``."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return run_worker(needs_paddle, *arguments, start=subprocess.Popen, **pipes)


def give_turn(worker, job):
    print(job, file=worker.stdin, flush=True)
    if f"{_DONE}\n" not in worker.stdout:  # reads until it is there
        raise subprocess.CalledProcessError(worker.wait(), worker.args)


def turns():
    for line in sys.stdin:
        yield line.strip()
        print(f"\n{_DONE}", flush=True)
