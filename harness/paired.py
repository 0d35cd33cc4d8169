"""Measures one metric's change between two sets of answers to the same questions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from avconflict.harness.items import Item
from avconflict.harness.reading import NO, YES
from avconflict.harness.resampling import chance_flips, interval, resample, sign_flip_tails
from avconflict.harness.tally import Floats, clip_numbers

Flags = NDArray[np.bool_]
POWER = 0.8
SCORE_STEPS = 128


class Answers:
    """A slice's items as arrays."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        columns = [(i.label == YES, i.reading == YES, i.reading == NO, i.is_exact) for i in items]
        self.truth_yes, self.said_yes, said_no, self.exact = np.array(columns, dtype=bool).T
        self.parsed = self.said_yes | said_no
        self.right: Flags = self.parsed & (self.said_yes == self.truth_yes)
        self.every = np.ones(len(items), dtype=bool)

    @cached_property
    def clips(self) -> NDArray[np.intp]:
        return clip_numbers(self.items)


@dataclass(frozen=True)
class Gated:
    hit: Callable[[Answers], Flags]
    among: Callable[[Answers], Flags]
    labels: frozenset[str] = frozenset()
    """The ground truths that a slice must have."""


GATED = {
    "accuracy": Gated(lambda a: a.right, lambda a: a.every),
    "accuracy_gt_yes": Gated(lambda a: a.right, lambda a: a.truth_yes, frozenset([YES])),
    "accuracy_gt_no": Gated(lambda a: a.right, lambda a: ~a.truth_yes, frozenset([NO])),
    "balanced_accuracy": Gated(lambda a: a.right, lambda a: a.every, frozenset([YES, NO])),
    "exact_accuracy": Gated(lambda a: a.right, lambda a: a.exact),
    "instruction_following": Gated(lambda a: a.exact, lambda a: a.every),
    "yes_rate": Gated(lambda a: a.said_yes, lambda a: a.parsed, frozenset([YES, NO])),
}


class Paired:
    """The change in a weighted mean of one value per question. A weight of zero leaves a question out."""

    def __init__(self, old: Floats, new: Floats, weights: Floats, clips: NDArray[np.intp]) -> None:
        self._clips, self._weights = clips, weights
        self.n = int(np.count_nonzero(weights))
        self.moves = (new - old) * (weights != 0)
        self.old, self.new = (float(side @ weights / self.n) if self.n else None for side in (old, new))
        # The exact test needs whole numbers. Rounding changes its statistic a little, not its level.
        per_clip = self._by_clip(self.moves * np.rint(4 * weights))
        if (self.moves % 1).any() and per_clip.any():
            per_clip = np.rint(per_clip / np.abs(per_clip).max() * SCORE_STEPS)
        self.per_clip = per_clip.astype(np.int64)
        self.p_fell, self.p_rose = sign_flip_tails(self.per_clip)

    @property
    def change(self) -> float:
        return float(self.moves @ self._weights / self.n) if self.n else 0.0

    @property
    def p_moved(self) -> float:
        return min(1.0, 2 * min(self.p_fell, self.p_rose))

    def interval(self) -> tuple[float, float]:
        if not self.moves.any():
            return interval(0, chance_flips() / self.n) if self.n else (0.0, 0.0)
        totals = resample(np.stack([self._by_clip(self.moves * self._weights), self._by_clip(self._weights)], axis=1))
        return interval(self.change, (totals[:, 0] + chance_flips()) / totals[:, 1])

    def detectable_drop(self, level: float) -> float | None:
        """The smallest drop, spread over separate clips, that a test at `level` would catch four times in five."""
        by_clip = self._by_clip(self.moves)
        churn = float(by_clip @ by_clip - (by_clip**2 * np.sign(by_clip)).sum() * np.sign(by_clip.sum()))
        z, z_power = NormalDist().inv_cdf(1 - level), NormalDist().inv_cdf(POWER)
        # k more broken answers are caught when k - z_power * sqrt(churn) >= z * sqrt(churn + k).
        root = (z + math.sqrt(z**2 + 4 * (churn + z_power * math.sqrt(churn)))) / 2
        broken = math.ceil(max(root**2 - churn, -math.log2(level)))
        return broken / self.n if broken <= np.count_nonzero(self._by_clip(self._weights)) else None

    def _by_clip(self, values: Floats) -> Floats:
        return np.bincount(self._clips, values).astype(float)


class PairedChange(Paired):
    """Of a Yes/No metric, over the questions that count for it on both sides, so that the denominator is the same."""

    def __init__(self, metric: str, old: Answers, new: Answers) -> None:
        gated = GATED[metric]
        weights = (gated.among(old) & gated.among(new)).astype(float)
        if metric == "balanced_accuracy":
            share_yes = new.truth_yes.mean()
            weights = np.where(new.truth_yes, 0.5 / share_yes, 0.5 / (1 - share_yes))
        super().__init__(gated.hit(old).astype(float), gated.hit(new).astype(float), weights, new.clips)
