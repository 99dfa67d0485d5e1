import os

import jax
import pytest

# The tests keep every core busy already, and their programs are too small to compile in parts.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")


def pytest_addoption(parser):
    parser.addoption(
        "--all-checks", action="store_true", help="run quick rows in full, with optimised code"
    )
    parser.addoption(
        "--thorough", action="store_true", help="also check rows' second derivatives and float16"
    )
    parser.addoption("--long", action="store_true", help="also run the tests marked long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("long"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture
def quick_compiles(pytestconfig):
    """Optimising machine code would take a third of the op table's time."""
    jax.config.update("jax_disable_most_optimizations", not pytestconfig.getoption("all_checks"))
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_code():
    """Thousands of live executables would exhaust the process's memory maps."""
    yield
    jax.clear_caches()
