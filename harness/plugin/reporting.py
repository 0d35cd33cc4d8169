"""What a pytest run shows and writes once its tests have run."""

import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.junitxml import xml_key

from ..base.allocation import rare_collections
from ..base.errors import InputError
from ..base.files import PACKAGE_FOLDER
from ..base.layout import wrapped
from ..base.text import escaped, portable
from ..comparison.summary import for_a_terminal
from ..report.content import Ending, Report
from ..report.outputs import Outputs
from .driver import Driver
from .repeats import is_repeat


class Reporter:
    """A plugin in the process that owns the terminal."""

    def __init__(self, driver: Driver, outputs: Outputs) -> None:
        self._driver, self._outputs = driver, outputs
        self._failed_tests: set[str] = set()
        self._repeats: set[str] = set()
        self._closing_lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed_tests.add(report.nodeid)
            (self._repeats.add if is_repeat(report) else self._repeats.discard)(report.nodeid)

    @pytest.hookimpl(tryfirst=True)  # Before the JUnit file is written.
    @rare_collections()
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        verdicts = self._driver.verdicts
        # The test that reports a problem may itself have been skipped. And a test may choose to allow a regression,
        # but not if its body never ran, or ran without its assertions.
        could_not_fail = session.config.option.setuponly or sys.flags.optimize
        could_not_fail = could_not_fail or self._driver.has_stopped
        if not session.exitstatus and any(own.is_blocked or (own.regressed and could_not_fail) for own in verdicts):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        # The public way in, record_testsuite_property, does nothing under xdist.
        if xml := session.config.stash.get(xml_key, None):
            for name, value in self._properties():
                xml.add_global_property(name, value)
            # Failures and skips say where the suite is installed.
            for node in (node for test in xml.node_reporters_ordered for node in test.to_xml()):
                node.text = node.text and node.text.replace(str(PACKAGE_FOLDER), PACKAGE_FOLDER.name)
        self._report = Report(verdicts, Ending(int(session.exitstatus), sorted(self._failed_tests), self._repeats))
        try:
            for path in self._outputs.write(self._report, self._driver.clips, self._driver.runner.work):
                self._closing_lines.append(f"Wrote {portable(str(path)) if path.is_relative_to(path.cwd()) else path}")
        except InputError as error:
            self._closing_lines.append(f"ERROR: {error}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    @pytest.hookimpl(specname="pytest_terminal_summary", wrapper=True, tryfirst=True)
    def pytest_around_the_summary(self, terminalreporter: Any) -> Generator[None]:
        """Inside this, pytest prints its tracebacks, then plugins' summaries, and then a line for each failure."""
        self._failures = terminalreporter.stats.get("failed", [])
        if self._failures and terminalreporter.verbosity <= 0:
            terminalreporter.stats["failed"] = [report for report in self._failures if not is_repeat(report)]
        yield
        self._close(terminalreporter)

    @rare_collections()
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._failures:
            terminalreporter.stats["failed"] = self._failures
        for section in self._report.sections:
            if body := section.body(is_brief=terminalreporter.verbosity <= 0):
                terminalreporter.section(f"avconflict: {escaped(section.dataset)}")
                terminalreporter.write_line(f"{body}\n")

    def _close(self, terminalreporter: Any) -> None:
        """Last, where a terminal leaves it in view."""
        for section in (own for own in self._report.sections if own.closing):
            terminalreporter.section(f"verdict: {escaped(section.dataset)}")
            terminalreporter.write_line(f"{section.closing}\n")
        work = self._driver.runner.work
        for line in [str(work)] * bool(work.answered or work.cached) + self._closing_lines:
            terminalreporter.write_line(wrapped(escaped(line), rest="  "))
        is_about_a_regression = terminalreporter.verbosity <= 0 and any(own.regressed for own in self._report.sections)
        if self._report.answer and not is_about_a_regression:
            terminalreporter.section("avconflict: which is better")
            terminalreporter.write_line(for_a_terminal(self._report.answer))

    def _properties(self) -> Iterator[tuple[str, float]]:
        """For the test suite's element: xunit2, the default family, allows none on a test case."""
        for verdict in self._driver.verdicts:
            if verdict.result and verdict.result.answers:
                for name, value in verdict.result.flat().items():
                    yield escaped("/".join([*verdict.key, name])), value
