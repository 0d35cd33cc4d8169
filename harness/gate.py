"""Decides which changes from a baseline are regressions."""

from collections.abc import Mapping, Sequence

from avconflict.harness.items import Item
from avconflict.harness.paired import GATED, Answers, Paired, PairedChange
from avconflict.harness.questions import ALL
from avconflict.harness.resampling import holm

ALPHA = 0.05

Cell = tuple[str, str]
"""A slice and a metric."""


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
        self.p_values = self._corrected()

    def fails(self, name: str, metric: str) -> bool:
        size, _ = self._harm(metric, self.cells[name, metric])
        if self.p_values[name, metric] > ALPHA or size <= self.tolerance + 1e-12:
            return False
        return metric != "yes_rate" or not self._is_improvement(name)

    def detectable_drop(self, name: str) -> float | None:
        drop = self.cells[name, "accuracy"].detectable_drop(ALPHA / len(self.cells))
        return drop and max(drop, self.tolerance)

    def _pair(self, old: Answers, new: Answers) -> dict[str, Paired]:
        return {metric: PairedChange(metric, old, new) for metric in gated_metrics({item.label for item in new.items})}

    def _harm(self, metric: str, paired: Paired) -> tuple[float, float]:
        """How far the metric went the wrong way, and the chance of that if nothing had changed."""
        return (abs(paired.change), paired.p_moved) if metric == "yes_rate" else (-paired.change, paired.p_fell)

    def _corrected(self) -> dict[Cell, float]:
        """Holm over the distinct tests: a cell in which nothing moved cannot fail, and equal cells count once."""
        tests, raw = {}, {}
        for (name, metric), paired in self.cells.items():
            if paired.per_clip.any():
                items = self.sides[name][1].items
                _, p_value = self._harm(metric, paired)
                test = tests[name, metric] = (
                    metric == "yes_rate",
                    p_value,
                    tuple(items[index].id for index in paired.moves.nonzero()[0]),
                    paired.per_clip[paired.per_clip != 0].tobytes(),
                )
                raw[test] = p_value
        adjusted = dict(zip(raw, holm(list(raw.values())), strict=True))
        return {cell: adjusted[tests[cell]] if cell in tests else 1.0 for cell in self.cells}

    def _is_improvement(self, name: str) -> bool:
        """A shift in Yes-rate that only fixes answers, or comes with a significant gain in balanced accuracy."""
        _, new = self.sides[name]
        if new.right[self.cells[name, "yes_rate"].moves != 0].all():
            return True
        here = self.cells[name, "balanced_accuracy"]
        # A slice with few of one label cannot show a gain by itself, so the whole run may show it.
        overall = self.cells.get((ALL, "balanced_accuracy"), here)
        return here.change > 0 and min(here.p_rose, overall.p_rose) <= ALPHA / 2
