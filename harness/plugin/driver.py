"""The part of a pytest run that owns the terminal: fill the store, judge the runs, print the tables."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import pytest

from avconflict.harness.baselines import Verdict, judge
from avconflict.harness.evaluation import Need, evaluate
from avconflict.harness.options import Options
from avconflict.harness.plugin.cases import PlannedTest
from avconflict.harness.plugin.results import Judged
from avconflict.harness.report.summary import dataset_summary, work_line
from avconflict.harness.report.text import plain
from avconflict.harness.runs import write_results


class Driver:
    def __init__(self, options: Options, tests: Sequence[PlannedTest]) -> None:
        by_run = defaultdict(list)
        for test in tests:
            by_run[test.case.run_key].append(test)
        needs = [
            Need(model, dataset, decoder, frozenset(test.slice for test in by_run[key]))
            for dataset in options.datasets
            for model in options.models
            for decoder in options.decoders_for(model)
            if (key := (dataset.name, model.name, str(decoder))) in by_run
        ]
        runs, self._work = evaluate(needs, options)
        self.judged = []
        for run in runs:
            affected = [test for test in by_run[run.key] if test.case.metric or run.unanswered]
            # Tests that only read the results need no baseline.
            verdict = (
                judge(run, options.baselines, options.strictness, update=options.update) if affected else Verdict()
            )
            self.judged.append(Judged(run=run, verdict=verdict, reporter=affected[0].nodeid if affected else None))
        if options.json:
            write_results(options.json, runs, self._work)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for dataset, judged in groupby(self.judged, lambda judged: judged.run.dataset):
            terminalreporter.section(f"avconflict: {plain(dataset)}")
            terminalreporter.write_line(f"\n{dataset_summary([(entry.run, entry.verdict) for entry in judged])}\n")
        if self._work.answered or self._work.cached:
            terminalreporter.write_line(work_line(self._work))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # The test that reports a problem may itself have been skipped.
        if session.exitstatus == pytest.ExitCode.OK and any(judged.verdict.problem for judged in self.judged):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
