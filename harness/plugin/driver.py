"""The part of a pytest run that owns the terminal: fill the store, and judge the results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..configuration import Options
from ..data.questions import Kind, run_name
from ..evaluation import Need, evaluate
from ..mechanism.evaluation import AnalysisNeed, analyse
from ..mechanism.prober import ProbeFailed
from ..mechanism.settings import ANALYSES
from ..mechanism.study import NotApplicable
from ..model.decoders import parse_decoder
from ..model.jobs import Work
from ..results.baselines import Verdict, judge
from ..results.files import Result
from .planning import PlannedTest
from .results import Judged


class Driver:
    def __init__(self, options: Options, tests: Sequence[PlannedTest]) -> None:
        self._options, self.work = options, Work()
        self._tests = defaultdict(list)
        for test in tests:
            self._tests[test.case.run_key].append(test)
        self.judged = [*self._runs(), *self._analyses()]

    def _runs(self) -> Iterator[Judged]:
        options = self._options
        slices: dict[tuple[str, str], dict[tuple[Kind, str], set[str]]] = defaultdict(lambda: defaultdict(set))
        for test in (test for tests in self._tests.values() for test in tests if not test.case.analysis):
            for decoder in ["greedy"] * test.needs_greedy + [test.case.decoder]:
                slices[test.case.dataset, test.case.model][test.case.kind, decoder].add(test.slice)
        needs = [
            Need(model, dataset, parse_decoder(decoder), frozenset(names), kind)
            for dataset in options.datasets
            for model in options.models
            for (kind, decoder), names in slices[dataset.name, model.name].items()
        ]
        if options.decoders_are_default:
            deaf = [need for need in needs if need.decoder.needs_hearing and not need.model.checkpoint().base.hears]
            for need in deaf:
                needs.remove(need)
                key = need.dataset.name, need.model.name, run_name(need.kind, str(need.decoder))
                yield Judged(key=key, skipped=f"{need.model.name} cannot hear, which {need.decoder} needs")
        runs, work = evaluate(needs, options)
        self.work += work
        for run in runs:
            yield Judged(key=run.key, run=run, **self._judge(run, is_incomplete=bool(run.unanswered)))

    def _analyses(self) -> Iterator[Judged]:
        options = self._options
        every = (AnalysisNeed(m, d, name) for d in options.datasets for m in options.models for name in ANALYSES)
        needs = [need for need in every if need.key in self._tests]
        if not needs:
            return
        outcomes, work = analyse(needs, options)
        self.work += work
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
