"""What a pytest run shows and writes once its results are judged."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import pytest

from avconflict.harness.decoder_effects import decoder_effects
from avconflict.harness.files import check_writable, file_name
from avconflict.harness.jobs import Work
from avconflict.harness.options import Options
from avconflict.harness.plugin.results import Judged
from avconflict.harness.report.decoding import write_cost_figure
from avconflict.harness.report.summary import dataset_summary, mechanism_summary, work_line
from avconflict.harness.report.text import plain
from avconflict.harness.result_files import write_results


def check_outputs(options: Options) -> None:
    if options.json:
        check_writable(options.json)


def _dataset(judged: Judged) -> str:
    return judged.key[0]


class Reporter:
    """A plugin in the process that owns the terminal."""

    def __init__(self, options: Options, judged: Sequence[Judged], work: Work) -> None:
        self._judged, self._work = judged, work
        runs = [entry.run for entry in judged if entry.run]
        self._effects = list(decoder_effects(runs))
        if options.json:
            analyses = [entry.analysis for entry in judged if entry.analysis]
            write_results(options.json, runs, analyses, self._effects, work)
        for dataset, effects in groupby(self._effects, lambda effect: effect.dataset):
            if options.artifacts:
                write_cost_figure(options.artifacts / file_name(dataset) / "figure5-decoders.png", list(effects))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for dataset, group in groupby(sorted(self._judged, key=_dataset), _dataset):
            entries, effects = list(group), [effect for effect in self._effects if effect.dataset == dataset]
            blocks = [
                dataset_summary([(entry.run, entry.verdict) for entry in entries if entry.run], effects),
                mechanism_summary([(entry.analysis, entry.verdict) for entry in entries if entry.analysis]),
                "\n".join(dict.fromkeys(f"Skipped: {plain(entry.skipped)}" for entry in entries if entry.skipped)),
            ]
            terminalreporter.section(f"avconflict: {plain(dataset)}")
            terminalreporter.write_line("".join(f"\n{block}\n" for block in blocks if block))
        if self._work.answered or self._work.cached:
            terminalreporter.write_line(work_line(self._work))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # The test that reports a problem may itself have been skipped.
        if session.exitstatus == pytest.ExitCode.OK and any(entry.verdict.problem for entry in self._judged):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
