"""The part of a pytest run that owns the terminal: fill the store, judge the results, print the tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import pytest

from avconflict.harness.baselines import Verdict, judge
from avconflict.harness.decoder_effects import decoder_effects
from avconflict.harness.decoders import parse_decoder
from avconflict.harness.evaluation import Need, evaluate
from avconflict.harness.files import check_writable, file_name
from avconflict.harness.jobs import Work
from avconflict.harness.mechanism.evaluation import AnalysisNeed, analyse
from avconflict.harness.mechanism.prober import ProbeFailed
from avconflict.harness.mechanism.settings import ANALYSES
from avconflict.harness.mechanism.study import NotApplicable
from avconflict.harness.options import Options
from avconflict.harness.plugin.cases import PlannedTest
from avconflict.harness.plugin.results import Judged
from avconflict.harness.report.decoding import write_cost_figure
from avconflict.harness.report.summary import dataset_summary, mechanism_summary, work_line
from avconflict.harness.report.text import plain
from avconflict.harness.result_files import Result, write_results


def _dataset(judged: Judged) -> str:
    return judged.key[0]


class Driver:
    def __init__(self, options: Options, tests: Sequence[PlannedTest]) -> None:
        self._options, self._work = options, Work()
        if options.json:
            check_writable(options.json)
        self._tests = defaultdict(list)
        for test in tests:
            self._tests[test.case.run_key].append(test)
        self.judged = [*self._runs(), *self._analyses()]
        runs = [judged.run for judged in self.judged if judged.run]
        self._effects = list(decoder_effects(runs))
        if options.json:
            analyses = [judged.analysis for judged in self.judged if judged.analysis]
            write_results(options.json, runs, analyses, self._effects, self._work)
        for dataset, effects in groupby(self._effects, lambda effect: effect.dataset):
            if options.artifacts:
                write_cost_figure(options.artifacts / file_name(dataset) / "figure5-decoders.png", list(effects))

    def _runs(self) -> Iterator[Judged]:
        options = self._options
        slices: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for test in (test for tests in self._tests.values() for test in tests if not test.case.analysis):
            for decoder in ["greedy"] * test.needs_greedy + [test.case.decoder]:
                slices[test.case.dataset, test.case.model][decoder].add(test.slice)
        needs = [
            Need(model, dataset, parse_decoder(decoder), frozenset(names))
            for dataset in options.datasets
            for model in options.models
            for decoder, names in slices[dataset.name, model.name].items()
        ]
        if options.decoders_are_default:
            deaf = [need for need in needs if need.decoder.needs_hearing and not need.model.checkpoint().base.hears]
            for need in deaf:
                needs.remove(need)
                key = need.dataset.name, need.model.name, str(need.decoder)
                yield Judged(key=key, skipped=f"{need.model.name} cannot hear, which {need.decoder} needs")
        runs, work = evaluate(needs, options)
        self._work += work
        for run in runs:
            yield Judged(key=run.key, run=run, **self._judge(run, is_incomplete=bool(run.unanswered)))

    def _analyses(self) -> Iterator[Judged]:
        options = self._options
        every = (AnalysisNeed(m, d, name) for d in options.datasets for m in options.models for name in ANALYSES)
        needs = [need for need in every if need.key in self._tests]
        if not needs:
            return
        outcomes, work = analyse(needs, options)
        self._work += work
        for need, outcome in zip(needs, outcomes, strict=True):
            if isinstance(outcome, NotApplicable):
                yield Judged(key=need.key, skipped=str(outcome))
            elif isinstance(outcome, ProbeFailed):
                blocked = [test.nodeid for test in self._tests[need.key]]
                yield Judged(key=need.key, verdict=Verdict(problem=str(outcome)), blocked=blocked)
            else:
                yield Judged(key=need.key, analysis=outcome, **self._judge(outcome))

    def _judge(self, result: Result, *, is_incomplete: bool = False) -> dict[str, Any]:
        """Tests that only read the results need no baseline."""
        affected = [test.nodeid for test in self._tests[result.key] if test.needs_baseline or is_incomplete]
        if not affected:
            return {}
        verdict = judge(result, self._options.baselines, self._options.strictness, update=self._options.update)
        if verdict.comparison:
            selected = [
                (str(test.case.slice), test.case.metric) for test in self._tests[result.key] if test.case.metric
            ]
            verdict = replace(verdict, comparison=replace(verdict.comparison, selected=selected))
        return {"verdict": verdict, "blocked": affected if verdict.problem else []}

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for dataset, group in groupby(sorted(self.judged, key=_dataset), _dataset):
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
        if session.exitstatus == pytest.ExitCode.OK and any(judged.verdict.problem for judged in self.judged):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
