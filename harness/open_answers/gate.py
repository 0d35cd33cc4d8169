"""The gate for captions and open questions: the same test, on each answer's score."""

from collections.abc import Mapping, Sequence

import numpy as np

from avconflict.harness.gate import Gate
from avconflict.harness.items import Item
from avconflict.harness.open_answers.metrics import METRICS, OPENING, values
from avconflict.harness.paired import Answers, Paired


class ScoreGate(Gate):
    def __init__(
        self, old: Mapping[str, Item], new_slices: Mapping[str, Sequence[Item]], tolerance: float, metrics: list[str]
    ) -> None:
        self._metrics = metrics
        super().__init__(old, new_slices, tolerance)

    def fails(self, name: str, metric: str) -> bool:
        """One phrase that only takes another's place is no rise."""
        if not super().fails(name, metric):
            return False
        old, new = (values(metric, side.items).mean() for side in self.sides[name])
        return metric != OPENING or bool(new - old > self.tolerance)

    def detectable_drop(self, name: str) -> float | None:
        return super().detectable_drop(name) if "accuracy" in self._metrics else None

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

    def _harm(self, metric: str, paired: Paired) -> tuple[float, float]:
        own = METRICS[metric]
        return -own.better * paired.change / own.top, paired.p_fell if own.better > 0 else paired.p_rose
