"""Compares models that answered the same questions: each with the first, and each with the one that scored best."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, cached_property
from typing import Any

import numpy as np

from ..data.questions import ALL
from ..results.gate import ALPHA
from ..results.items import Slice
from ..results.metric import Metric
from ..results.result import Result
from ..stats.estimates import UNDEFINED, Estimate, rounded
from ..stats.paired import Paired
from ..stats.ranking import Ranking
from .effects import Effect, effect_of, parsed_in_both

VERDICTS = {1: "better", -1: "worse", 0: "no clear difference"}
ASPECTS_BY_DEFAULT = 2


def _in_order(part: Slice) -> Slice:
    ids = [item.id for item in part.items]
    return part.cut(ALL, sorted(range(len(ids)), key=ids.__getitem__))


class Comparison:
    """Models go by their places in `results`."""

    def __init__(self, results: Sequence[Result], metric: str, measure: Metric) -> None:
        self.task, self.metric, self.measure = results[0].task, metric, measure
        # If an earlier release scored one of them in another way, all are scored again.
        anchor = next((own for own in results if self.task.scored_alike(own, own)[0] is not own), results[0])
        self.results = [self.task.scored_alike(anchor, own)[1] for own in results]
        self.places = range(len(results))
        self.parts = [_in_order(own.whole) for own in self.results]
        self.paired, self.effect = cache(self._paired), cache(self._effect)

    def _paired(self, old: int, new: int) -> Paired:
        return self.measure.pair(self.parts[old], self.parts[new])

    def _effect(self, old: int, new: int) -> Effect:
        return effect_of(self.task, self.parts[old], self.parts[new], [self.metric, *self.aspects])

    def sides(self, metric: str, old: int, new: int) -> tuple[Slice, Slice]:
        """The answers that its change is measured on."""
        both = self.parts[old], self.parts[new]
        return parsed_in_both(*both) if self.task.metrics[metric].skips_unparsed else both

    @cached_property
    def scores(self) -> list[Estimate]:
        return [self.measure.estimate(part) or UNDEFINED for part in self.parts]

    @cached_property
    def ranking(self) -> Ranking:
        pairs, clips = (self.paired(0, place) for place in self.places), self.parts[0].clips
        gains = [np.bincount(clips, own.toward(self.measure.better)[0]) / (own.n or 1) for own in pairs]
        return Ranking(np.stack(gains, axis=1))

    @property
    def best(self) -> int:
        return self.ranking.leader

    @cached_property
    def behind(self) -> list[int]:
        """Those that are clearly worse than the best."""
        return [place for place in self.places if self.ranking.order(self.best, place) > 0]

    @cached_property
    def tied(self) -> list[int]:
        """Those that cannot be told from it."""
        return [place for place in self.places if place != self.best and place not in self.behind]

    @property
    def expected(self) -> float:
        """Of the best on new clips, without the luck that helped it to be picked."""
        return (self.scores[self.best].value or 0) - self.measure.better * self.ranking.luck

    @cached_property
    def aspects(self) -> dict[str, str]:
        """The further metrics that explain a difference, each with what it stands for."""
        task, metrics = self.task, self.task.metrics_with(self.results[0].judge)
        others = [name for name in task.gated or metrics if name != self.metric and name in metrics]
        named = task.explaining or {name: metrics[name].heading for name in others[:ASPECTS_BY_DEFAULT]}
        items = self.parts[0].items
        return {name: own for name, own in named.items() if name in metrics and metrics[name].applies(ALL, items)}

    def change(self, old: int, new: int) -> Estimate:
        return self.measure.change(self.paired(old, new))

    def moved(self, old: int, new: int) -> dict[str, str]:
        """By what it stands for, the metric that clearly moved most. Without a clear difference, all pairs count."""
        changes, moved = self.effect(old, new).changes, {}
        pairs = 1 if self.ranking.order(new, old) else self.ranking.pairs / 2
        for name in sorted(self.aspects, key=lambda name: abs(changes[name].value or 0)):
            metric, change = self.task.metrics[name], changes[name]
            tests = pairs * list(self.aspects.values()).count(self.aspects[name])
            is_clear = abs(change.value or 0) > metric.tolerance and (change.low or 0) * (change.high or 0) > 0
            if is_clear and (tests == 1 or metric.pair(*self.sides(name, old, new)).p_moved * tests <= ALPHA):
                moved[self.aspects[name]] = name
        return {aspect: moved[aspect] for aspect in dict.fromkeys(self.aspects.values()) if aspect in moved}

    def stored(self) -> dict[str, Any]:
        """For a results file."""
        first, names = self.results[0], [own.model for own in self.results]

        def against_first(place: int) -> dict[str, Any]:
            p_value, verdict = self.ranking.p_value(place, 0), VERDICTS[self.ranking.order(place, 0)]
            change = {"change": asdict(self.change(0, place)), "p": p_value, "verdict": verdict}
            return change | asdict(self.effect(0, place))

        return {
            **{name: getattr(first, name) for name in ("dataset", "kind", "decoder", "perturb")},
            "measure": self.measure.heading,
            "reference": names[0],
            "best": names[self.best],
            "tied": [names[place] for place in self.tied],
            "expected": rounded(self.expected, 6),
            "models": [
                {"model": own.model, "training_run": own.training_run, "step": own.step}
                | {"score": asdict(self.scores[place])}
                | (against_first(place) if place else {})
                for place, own in enumerate(self.results)
            ],
        }
