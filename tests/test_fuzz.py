"""A model file with any bytes changed opens or is refused by name, quickly and in little memory."""

import multiprocessing
import random
import re
import resource
import shutil
import signal
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import jaxops
from jaxops.errors import JaxopsError

TESTS = Path(__file__).parent
NUMBERS = [b"0", b"-1", b"-2", b"99", b"2147483648", b"1e99", b"99999999999999", b"null", b"[]"]


def damaged(content, rng):
    at, length = rng.randrange(len(content)), rng.choice([1, 1, 2, 8, 64])
    before, after, other = content[:at], content[at + length :], rng.randrange(len(content))
    match rng.randrange(6):
        case 0:
            return before + rng.choice([b"", after])
        case 1:
            return before + content[other : other + length] + after
        case 2:
            return before + b"\xff" * (length - 1) + b"\x7f" + after
        case 3 if number := re.compile(rb"-?\d+").search(content, at):
            return content[: number.start()] + rng.choice(NUMBERS) + content[number.end() :]
    return before + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]


def fuzz(folder, seconds):
    shutil.copy(TESTS / "static/format_1/model.jaxops", folder / "own.jaxops")
    for suffix in ("json", "pdiparams"):
        shutil.copy(TESTS / f"importers/tiny/model.{suffix}", folder)
    with zipfile.ZipFile(TESTS / "importers/legacy_models.zip") as legacy:
        legacy.extractall(folder)
    kinds = [sorted(folder.glob(f"*.{s}")) for s in ("jaxops", "json", "pdmodel", "pdiparams")]
    jaxops.jit.load(folder / "model")
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**30,) * 2)
    rng, end, counts, faults = random.Random(0), time.process_time() + seconds, [0, 0], set()
    while time.process_time() < end:
        path = rng.choice(rng.choice(kinds))
        if not (content := path.read_bytes()):
            continue
        path.write_bytes(damaged(content, rng))
        signal.setitimer(signal.ITIMER_VIRTUAL, 5)  # ends the process
        try:
            jaxops.jit.load(path.with_suffix(""))
            counts[0] += 1
        except Exception as error:
            counts[1] += 1
            if not isinstance(error, JaxopsError) or path.stem not in str(error):
                faults.add(f"{path.name}: {error!r:.200}")
        path.write_bytes(content)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return counts, sorted(faults)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="caps memory as Linux does")
@pytest.mark.parametrize("seconds", [2, pytest.param(600, marks=pytest.mark.long)])
def test_damaged_models(tmp_path, seconds):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        (opened, refused), faults = pool.submit(fuzz, tmp_path, seconds).result()
    print(f"{opened} opened, {refused} refused")
    assert not faults and opened and refused
