"""The gate for captions and open questions: the same test, on each answer's score."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...results.gate import Gate, Reason
from ...results.items import Item
from ...stats.paired import Answers, Paired
from .metrics import METRICS, OPENING, values


class ScoreGate(Gate):
    def __init__(
        self, old: Mapping[str, Item], new_slices: Mapping[str, Sequence[Item]], tolerance: float, metrics: list[str]
    ) -> None:
        self._metrics = metrics
        super().__init__(old, new_slices, tolerance)

    def fails(self, name: str, metric: str) -> Reason | None:
        """One phrase that only takes another's place is no rise."""
        reason = super().fails(name, metric)
        if not reason or metric != OPENING:
            return reason
        old, new = (values(metric, side.items).mean() for side in self.sides[name])
        return reason if new - old > self.tolerance else None

    def better(self, metric: str) -> int:
        return METRICS[metric].better

    def _unit(self, metric: str) -> float:
        return METRICS[metric].top

    def _pair(self, old: Answers, new: Answers) -> dict[str, Paired]:
        every = np.ones(len(new.items))
        # Both sides count one opening, or a caption could move without changing.
        leader = (
            max(old.items, new.items, key=lambda items: values(OPENING, items).sum())
            if OPENING in self._metrics
            else ()
        )
        return {
            metric: Paired(values(metric, old.items, leader), values(metric, new.items, leader), every, new.clips)
            for metric in self._metrics
        }
