"""Decides which changes from a baseline are regressions."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from ..data.questions import ALL
from ..stats.paired import GATED, Answers, Paired, PairedChange
from ..stats.resampling import holm
from .items import Item

ALPHA = 0.05
MIN_CLIPS, MIN_QUESTIONS = 6, 30
"""With fewer of either, a drop of 50 points can be missed more than once in twenty."""

Cell = tuple[str, str]
"""A slice and a metric."""
Reason = Literal["significant", "collapse"]


def gated_metrics(labels: set[str]) -> list[str]:
    return [metric for metric, gated in GATED.items() if gated.labels <= labels]


class Gate:
    """The tests of all cells of a run, corrected together."""

    def __init__(self, old: Mapping[str, Item], new_slices: Mapping[str, Sequence[Item]], tolerance: float) -> None:
        self.tolerance = tolerance / 100
        self.sides = {
            name: (Answers([old[item.id] for item in items]), Answers(items)) for name, items in new_slices.items()
        }
        self.cells = {
            (name, metric): paired
            for name, sides in self.sides.items()
            for metric, paired in self._pair(*sides).items()
        }
        self.p_values, self._tests = self._corrected()
        self._slices_of = defaultdict(list)
        for name, items in new_slices.items():
            for item in items:
                self._slices_of[item.id].append(name)
        # One more lost answer makes a collapse by chance about ten times rarer.
        self._margin = max(2, math.log10(len(self.cells)))

    def fails(self, name: str, metric: str) -> Reason | None:
        reason = self._reason(metric, self.cells[name, metric], self.p_values[name, metric])
        return None if reason and metric == "yes_rate" and self._is_improvement(name) else reason

    def is_too_small(self, name: str) -> bool:
        _, new = self.sides[name]
        return len(new.items) < MIN_QUESTIONS or int(new.clips.max()) + 1 < MIN_CLIPS

    def detectable_drop(self, name: str) -> float | None:
        if (name, "accuracy") not in self.cells:
            return None
        items = self.sides[name][1].items
        shared = Counter(other for item in items for other in self._slices_of[item.id])
        # Such a drop moves this slice and those that hold a part of it, and Holm would count their tests.
        moved = 1 + sum(count < len(items) for count in shared.values())
        tests = max(self._tests, moved * len(self.cells) / len(self.sides))
        return self.cells[name, "accuracy"].detectable_drop(
            lambda paired: bool(self._reason("accuracy", paired, paired.p_fell * tests)), self.tolerance
        )

    def better(self, metric: str) -> int:
        """1 if higher is better, -1 if lower is, and 0 if the metric should not move, and so has nothing to lose."""
        return 0 if metric == "yes_rate" else 1

    def _unit(self, metric: str) -> float:
        """A hundred points."""
        return 1

    def _reason(self, metric: str, paired: Paired, p_value: float) -> Reason | None:
        better = self.better(metric)
        harm = -better * paired.change if better else abs(paired.change)
        if harm / self._unit(metric) <= self.tolerance + 1e-12:
            return None
        if p_value <= ALPHA:
            return "significant"
        # Slices are many, so they need a margin against chance. The whole run is one.
        lost_half_of_run = paired.n == len(self._slices_of) and paired.lost(better).sum() >= paired.n / 2
        return "collapse" if lost_half_of_run or paired.collapsed(better, self._margin) else None

    def _pair(self, old: Answers, new: Answers) -> dict[str, Paired]:
        return {metric: PairedChange(metric, old, new) for metric in gated_metrics({item.label for item in new.items})}

    def _corrected(self) -> tuple[dict[Cell, float], int]:
        """Holm over the distinct tests: a cell in which nothing moved cannot fail, and equal cells count once."""
        tests, raw = {}, {}
        for (name, metric), paired in self.cells.items():
            if paired.per_clip.any():
                items = self.sides[name][1].items
                better = self.better(metric)
                p_value = {1: paired.p_fell, -1: paired.p_rose, 0: paired.p_moved}[better]
                test = tests[name, metric] = (
                    better == 0,
                    p_value,
                    tuple(items[index].id for index in paired.moves.nonzero()[0]),
                    paired.per_clip[paired.per_clip != 0].tobytes(),
                )
                raw[test] = p_value
        adjusted = dict(zip(raw, holm(list(raw.values())), strict=True))
        return {cell: adjusted[tests[cell]] if cell in tests else 1.0 for cell in self.cells}, len(raw)

    def _is_improvement(self, name: str) -> bool:
        """A shift in Yes-rate that only fixes answers, or comes with a significant gain in balanced accuracy."""
        _, new = self.sides[name]
        if new.right[self.cells[name, "yes_rate"].moves != 0].all():
            return True
        here = self.cells[name, "balanced_accuracy"]
        # A slice with few of one label cannot show a gain by itself, so the whole run may show it.
        overall = self.cells.get((ALL, "balanced_accuracy"), here)
        return here.change > 0 and min(here.p_rose, overall.p_rose) <= ALPHA / 2
