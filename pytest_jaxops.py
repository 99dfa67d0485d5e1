"""A pytest plugin that reports which jaxops ops were checked, in which dtypes and modes.

It stands outside the package so that pytest does not import JAX unless the report is asked for.
"""

from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("jaxops")
    group.addoption("--op-coverage", action="store_true", help="list the ops that were checked")
    group.addoption(
        "--require-op-coverage",
        action="store_true",
        help="fail if a registered op lacks a check of its values or its gradients",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("op_coverage") or config.getoption("require_op_coverage"):
        config.pluginmanager.register(_Reporter(config))


class _Reporter:
    def __init__(self, config: pytest.Config) -> None:
        from jaxops.testing import coverage

        self.config, self.coverage, self.gaps = config, coverage, list[str]()
        self.records = coverage.records = set[coverage.Record]()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Collect what a pytest-xdist worker saw."""
        self.records.update(map(tuple, getattr(node, "workeroutput", {}).get("jaxops", ())))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["jaxops"] = list(self.records)
        elif self.config.getoption("require_op_coverage"):
            self.gaps = self.coverage.gaps(self.records)
            if self.gaps and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("op coverage")
        lines = self.coverage.table(self.records)
        shown = lines if self.config.getoption("op_coverage") else []
        for line in [*shown, f"{len(lines)} op(s) checked", *self.gaps]:
            terminalreporter.line(line)
