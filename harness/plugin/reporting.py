"""What a pytest run shows and writes once its results are judged."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
from _pytest.junitxml import xml_key

from ..base.errors import InputError
from ..base.text import escaped
from ..base.writing import followed
from ..configuration import Options
from ..model.jobs import Work
from ..model.specs import PREDICTIONS
from ..report.browser import Sources
from ..report.content import Report, Session, sections
from ..report.outputs import Outputs, baseline_files, dataset_files
from ..report.summary import section_summary, work_line
from ..results.files import write_results
from .results import Judged


def check_outputs(options: Options, tested: Collection[str]) -> None:
    """Only the `tested` models are looked into, since that may download them."""
    models = (model for model in options.models if model.name in tested and not model.has_fixed_answers)
    folders = (folder for model in models for folder in model.checkpoint().folders)
    _outputs(options).check([dataset.name for dataset in options.datasets], _inputs(options), folders)


def _outputs(options: Options) -> Outputs:
    return Outputs(options.html, options.markdown, options.artifacts, options.json)


def _inputs(options: Options) -> Iterator[Path]:
    yield from baseline_files(options.baselines, [dataset.name for dataset in options.datasets])
    yield from (Path(m.source.removeprefix(PREDICTIONS)) for m in options.models if m.source.startswith(PREDICTIONS))
    for dataset in options.datasets:
        yield from dataset_files(dataset)


class Reporter:
    """A plugin in the process that owns the terminal."""

    def __init__(self, options: Options, judged: Sequence[Judged], work: Work) -> None:
        self._options, self._judged, self._work = options, judged, work
        self._sections = sections(judged)
        self._failed_tests: set[str] = set()
        self._closing_lines: list[str] = []
        if options.json:
            runs = [entry.run for entry in judged if entry.run]
            analyses = [entry.analysis for entry in judged if entry.analysis]
            effects = [effect for section in self._sections for effect in section.effects]
            write_results(followed(options.json), runs, analyses, effects, work)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed_tests.add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)  # Before the JUnit file is written.
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # The test that reports a problem may itself have been skipped.
        if session.exitstatus == pytest.ExitCode.OK and any(entry.verdict.problem for entry in self._judged):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        # The public way in, record_testsuite_property, does nothing under xdist.
        if xml := session.config.stash.get(xml_key, None):
            for name, value in self._properties():
                xml.add_global_property(name, value)
        report = Report(self._sections, Session(int(session.exitstatus), sorted(self._failed_tests)))
        sources = Sources(self._options.baselines, {own.name: own.clip_files for own in self._options.datasets})
        try:
            for path in _outputs(self._options).write(report, sources):
                self._closing_lines.append(f"Wrote {path}")
        except InputError as error:
            self._closing_lines.append(f"ERROR: {error}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for section in self._sections:
            terminalreporter.section(f"avconflict: {escaped(section.dataset)}")
            terminalreporter.write_line(f"\n{section_summary(section)}\n")
        if self._work.answered or self._work.cached:
            terminalreporter.write_line(work_line(self._work))
        for line in self._closing_lines:
            terminalreporter.write_line(escaped(line))

    def _properties(self) -> Iterator[tuple[str, float]]:
        """For the test suite's element: xunit2, the default family, allows none on a test case."""
        for run in (run for section in self._sections for run in section.runs):
            for name, estimates in run.metrics.items():
                for metric, estimate in estimates.items():
                    if estimate.value is not None:
                        yield escaped("/".join([*run.key, name, metric])), estimate.value
