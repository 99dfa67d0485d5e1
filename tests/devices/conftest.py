import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.devices import spread


@pytest.fixture(scope="session")
def on_four_devices():
    """Calls a module's function in one process, shared by all tests, that has four devices."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), spread.start) as pool:
        yield lambda fn, *args: pool.submit(fn, *args).result()
