"""The metrics of Yes/No questions. Each is written once, and gives both the value and its resamples."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from ...results.items import Item
from ...stats.resampling import half_clips, interval, resample
from .tally import Confusion, Floats, tally

DECIMALS = 6


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, over `n` questions. All three are None where it is undefined."""

    value: float | None
    low: float | None
    high: float | None
    n: int


class Observed:
    """Shares as counted."""

    def __call__(self, hits: Floats, total: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return hits / total

    def z(self, hits: Floats, total: Floats) -> Floats:
        # A rate of 0 or 1 moves half an answer inward, as is usual, to keep d' finite.
        return _probit(np.clip(hits, 0.5, total - 0.5) / total) if total else np.array(np.nan)


class Resampled(Observed):
    """Shares with half a clip added to either side, so that a perfect score still has an interval."""

    def __init__(self, clips: float) -> None:
        self._clips = clips
        self._draws = 0

    def __call__(self, hits: Floats, total: Floats) -> Floats:
        extra_hits, extra_misses = half_clips(self._draws) * max(1, total.mean() / self._clips)
        self._draws += 1
        return (hits + extra_hits) / (total + extra_hits + extra_misses)

    def z(self, hits: Floats, total: Floats) -> Floats:
        return _probit(self(hits, total).clip(1e-12, 1 - 1e-12))


_probit = np.vectorize(NormalDist().inv_cdf, otypes=[float])

Formula = Callable[[Confusion, Observed], tuple[Floats, Floats]]
"""From counts and a way to take shares, to a value and the number of questions behind it."""


def _share_of(hits: Callable[[Confusion], Floats], total: Callable[[Confusion], Floats]) -> Formula:
    return lambda counts, share: (share(hits(counts), total(counts)), total(counts))


def _balanced_accuracy(c: Confusion, share: Observed) -> tuple[Floats, Floats]:
    return (share(c.true_yes, c.truth_yes) + share(c.true_no, c.truth_no)) / 2, c.total


def _f1(c: Confusion, share: Observed) -> tuple[Floats, Floats]:
    overlap = share(c.true_yes, c.truth_yes + c.false_yes)
    return 2 * overlap / (1 + overlap), c.total


def _signal_detection(hit_weight: float, false_alarm_weight: float) -> Formula:
    def formula(c: Confusion, share: Observed) -> tuple[Floats, Floats]:
        hits = share.z(c.true_yes, c.true_yes + c.false_no)
        false_alarms = share.z(c.false_yes, c.false_yes + c.true_no)
        return hit_weight * hits + false_alarm_weight * false_alarms, c.parsed

    return formula


METRICS: dict[str, Formula] = {
    "accuracy": _share_of(lambda c: c.right, lambda c: c.total),
    "accuracy_gt_yes": _share_of(lambda c: c.true_yes, lambda c: c.truth_yes),
    "accuracy_gt_no": _share_of(lambda c: c.true_no, lambda c: c.truth_no),
    "balanced_accuracy": _balanced_accuracy,
    "instruction_following": _share_of(lambda c: c.exact.total, lambda c: c.total),
    "parse_rate": _share_of(lambda c: c.parsed, lambda c: c.total),
    "exact_accuracy": _share_of(lambda c: c.exact.right, lambda c: c.exact.total),
    "exact_accuracy_gt_yes": _share_of(lambda c: c.exact.true_yes, lambda c: c.exact.truth_yes),
    "exact_accuracy_gt_no": _share_of(lambda c: c.exact.true_no, lambda c: c.exact.truth_no),
    "yes_rate": _share_of(lambda c: c.said_yes, lambda c: c.parsed),
    "precision": _share_of(lambda c: c.true_yes, lambda c: c.said_yes),
    "recall": _share_of(lambda c: c.true_yes, lambda c: c.truth_yes),
    "f1": _f1,
    "d_prime": _signal_detection(1, -1),
    "criterion": _signal_detection(-0.5, -0.5),
}
UNDEFINED = Estimate(None, None, None, 0)


def score(items: Sequence[Item]) -> dict[str, Estimate]:
    return _estimates(METRICS, tally(items))


def score_change(before: Sequence[Item], after: Sequence[Item], names: Sequence[str]) -> dict[str, Estimate]:
    """Each metric after minus before, on the same questions, with both sides resampled together."""

    def change(formula: Formula) -> Formula:
        def difference(c: Confusion, share: Observed) -> tuple[Floats, Floats]:
            (old, _), (new, n) = (formula(Confusion(c.cells[..., side, :, :, :]), share) for side in (0, 1))
            return new - old, n

        return difference

    sides = tally([*before, *after], [0] * len(before) + [1] * len(after))
    return _estimates({name: change(METRICS[name]) for name in names}, sides, flips=True)


def count(items: Sequence[Item]) -> dict[str, int]:
    per_clip = tally(items)
    c = Confusion(per_clip.sum(0))
    counts: dict[str, Floats | int] = {
        "n": c.total,
        "clips": len(per_clip),
        "truth_yes": c.truth_yes,
        "true_yes": c.true_yes,
        "false_no": c.false_no,
        "true_no": c.true_no,
        "false_yes": c.false_yes,
        "unparsed": c.total - c.parsed,
        "exact_yes": c.exact.said_yes,
        "exact_no": c.exact.total - c.exact.said_yes,
    }
    return {name: int(value) for name, value in counts.items()}


def score_gaps(items: Sequence[Item]) -> dict[str, Estimate]:
    return {
        "conflict_gap": _gap(items, lambda item: ()),
        "matched_conflict_gap": _gap(items, lambda item: (item.task, item.label)),
    }


def _gap(items: Sequence[Item], cell_of: Callable[[Item], tuple[str, ...]]) -> Estimate:
    """Agreement minus conflict within each cell that has both, weighted by the harmonic mean of its two sizes."""
    sizes = Counter((cell_of(item), item.condition) for item in items)
    cells = sorted(cell for cell, condition in sizes if condition == "conflict" and (cell, "agreement") in sizes)
    if not cells:
        return UNDEFINED
    groups = {group: index for index, group in enumerate(itertools.product(cells, ("agreement", "conflict")))}
    used = [item for item in items if (cell_of(item), item.condition) in groups]
    weights = [2 / (1 / sizes[cell, "agreement"] + 1 / sizes[cell, "conflict"]) for cell in cells]

    def formula(c: Confusion, share: Observed) -> tuple[Floats, Floats]:
        right, total = c.right, c.total
        accuracies = np.array([share(right[..., group], total[..., group]) for group in groups.values()])
        return np.average(accuracies[::2] - accuracies[1::2], axis=0, weights=weights), total.sum(-1)

    return _estimates({"": formula}, tally(used, [groups[cell_of(item), item.condition] for item in used]))[""]


def _estimates(formulas: dict[str, Formula], per_clip: Floats, *, flips: bool = False) -> dict[str, Estimate]:
    """Answers flip one at a time, so for `flips` the prior is half an answer on each side, not half a clip."""
    observed, resampled = Confusion(per_clip.sum(0)), Confusion(resample(per_clip))
    estimates = {}
    for name, formula in formulas.items():
        value, n = map(float, formula(observed, Observed()))
        if np.isnan(value):
            estimates[name] = Estimate(None, None, None, int(n))
        else:
            low, high = interval(value, formula(resampled, Resampled(math.inf if flips else len(per_clip)))[0])
            estimates[name] = Estimate(_tidy(value), _tidy(low), _tidy(high), int(n))
    return estimates


def _tidy(value: float) -> float:
    return round(value, DECIMALS) + 0.0  # no "-0.0"
