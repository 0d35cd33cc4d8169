"""Each metric is one formula on counts, which gives its value, its resamples and what the gate compares."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...data.questions import ALL, Question
from ...data.reading import NO, YES
from ...results.display import NUMBER
from ...results.early import Seen
from ...results.gate import ALPHA, Gate
from ...results.items import Item, Slice
from ...results.metric import Metric
from ...stats.estimates import UNDEFINED, Estimate, Observed, Resampled
from ...stats.paired import Paired
from ...stats.resampling import Floats, resample
from .confidence import CONFIDENCE_METRICS
from .tally import EACH_CELL, Confusion, cells_of, tally
from .trade import POINT, Labels, cannot_be_a_trade, is_paid_for

Count = Callable[[Confusion], Floats]
Formula = Callable[[Confusion, Observed], tuple[Floats, Floats]]
"""From counts and a way to take shares, to a value and the number of questions behind it."""
Half = tuple[tuple[str, ...], str]
"""A cell of like questions, and a condition."""
BOTH = (YES, NO)
# Near chance, one point of balanced accuracy is 0.05 of d'.
SIGNAL_TOLERANCE = 0.05


class Counted(Metric):
    def __init__(self, heading: str, formula: Formula, labels: Sequence[str] = (), **traits: Any) -> None:
        """`labels` are the ground truths that a slice must have to be gated."""
        super().__init__(heading, **traits)
        self.formula, self._labels = formula, set(labels)

    def estimate(self, part: Slice) -> Estimate:
        return _estimate(self.formula, *part.derived(_totals))

    def applies(self, slice_name: str, questions: Sequence[Question]) -> bool:
        return all(any(question.label == label for question in questions) for label in self._labels)

    def pair(self, old: Slice, new: Slice) -> Paired:
        """Each answer counts by how far one more of its kind would move the metric, where the two runs are pooled."""
        sides = [tally(part).sum(0) for part in (old, new)]
        pooled, nudges = sides[0] + sides[1], EACH_CELL.cells / 1000
        slopes = np.array([self._of(pooled + nudge) - self._of(pooled - nudge) for nudge in nudges]) * 500
        worth = (np.nan_to_num(slopes) * pooled.sum()).reshape(len(BOTH), -1)
        worth = (worth - worth.min(1, keepdims=True)).round(6).ravel()  # The worst answer to a question is worth 0.
        before, after = (None if math.isnan(value) else value for value in map(self._of, sides))
        paired = Paired(worth[old.derived(cells_of)], worth[new.derived(cells_of)], np.ones(len(new.items)), new.clips)
        return paired.of_exactly(before, after)

    def _of(self, cells: Floats) -> float:
        return float(self.formula(Confusion(cells), Observed())[0])


class Share(Counted):
    pairs_each_item = True

    def __init__(self, heading: str, hits: Count, total: Count, labels: Sequence[str] = (), **traits: Any) -> None:
        super().__init__(heading, lambda c, share: (share(hits(c), total(c)), total(c)), labels, **traits)
        self._is_hit, self._is_counted = hits(EACH_CELL), total(EACH_CELL)

    def pair(self, old: Slice, new: Slice) -> Paired:
        """Over the questions that count on both sides, so that the denominator is the same."""
        before, after = old.derived(cells_of), new.derived(cells_of)
        weights = self._is_counted[before] * self._is_counted[after]
        return Paired(self._is_hit[before], self._is_hit[after], weights, new.clips)


class Precision(Share):
    """Its denominator is what moves, so it cannot be held fixed."""

    pair, pairs_each_item = Counted.pair, False


class SignalDetection(Counted):
    skips_unparsed = True


class Traded(Metric):
    """It can fall because one label was traded for the other."""

    def is_excused(self, gate: Gate, slice_name: str) -> bool:
        """Both accuracies must gain: on skewed labels, a bias alone can raise the plain one."""
        if not METRICS["balanced_accuracy"].applies(ALL, gate.whole[1].items):
            return False
        gains = (METRICS[name].pair(*gate.whole) for name in ("accuracy", "balanced_accuracy"))
        return all(own.change > POINT and own.p_rose <= ALPHA / 2 for own in gains) and is_paid_for(gate, slice_name)

    def cannot_be_excused(self, seen: Seen, slice_name: str, level: float) -> bool:
        return (self, slice_name) == (METRICS["accuracy"], ALL) or cannot_be_a_trade(seen, slice_name, level)


class Accuracy(Traded, Share):
    pass


class YesRate(Traded, Share):
    def is_excused(self, gate: Gate, slice_name: str) -> bool:
        """A shift that only fixes answers, comes with a significant gain in balanced accuracy, or is a trade."""
        old, new = gate.sides[slice_name]
        if EACH_CELL.right[new.derived(cells_of)][gate.cells[slice_name, "yes_rate"].moves != 0].all():
            return True
        here = gate.cells[slice_name, "balanced_accuracy"]
        # A slice with few of one label cannot show a gain by itself, so the whole run may show it.
        overall = gate.cells.get((ALL, "balanced_accuracy"), here)
        if here.change > 0 and min(here.p_rose, overall.p_rose) <= ALPHA / 2:
            return not Labels(old, new).swung
        return super().is_excused(gate, slice_name)


class Balanced(Traded, Counted):
    pairs_each_item = True

    def pair(self, old: Slice, new: Slice) -> Paired:
        before, after = old.derived(cells_of), new.derived(cells_of)
        is_yes = EACH_CELL.truth_yes[after]
        weights = 0.5 / np.where(is_yes, is_yes.mean(), 1 - is_yes.mean())
        return Paired(EACH_CELL.right[before], EACH_CELL.right[after], weights, new.clips)


class Gap(Metric):
    """Agreement minus conflict within each cell that has both, weighted by the harmonic mean of its two sizes."""

    def __init__(self, heading: str, cell_of: Callable[[Question], tuple[str, ...]]) -> None:
        super().__init__(heading, bad="up")
        self._cell_of = cell_of

    def _halves(self, questions: Sequence[Question]) -> list[Half]:
        return [(self._cell_of(question), question.condition) for question in questions]

    def _groups(self, halves: Sequence[Half]) -> dict[Half, tuple[float, int]]:
        """The weight and size of each cell's agreeing half, and then of its conflicting half."""
        sizes = Counter(halves)
        cells = sorted(cell for cell, condition in sizes if condition == "conflict" and (cell, "agreement") in sizes)
        return {
            (cell, side): (2 / (1 / sizes[cell, "agreement"] + 1 / sizes[cell, "conflict"]), sizes[cell, side])
            for cell, side in itertools.product(cells, ("agreement", "conflict"))
        }

    def applies(self, slice_name: str, questions: Sequence[Question]) -> bool:
        return slice_name == ALL and bool(self._groups(self._halves(questions)))

    def estimate(self, part: Slice) -> Estimate | None:
        if part.name != ALL or not (groups := self._groups(halves := self._halves(part.items))):
            return UNDEFINED if part.name == ALL else None
        numbers = {group: number for number, group in enumerate(groups)}
        group_of = np.array([numbers.get(half, -1) for half in halves])
        used = np.flatnonzero(group_of >= 0)
        weights = [weight for weight, _ in groups.values()][::2]

        def formula(c: Confusion, share: Observed) -> tuple[Floats, Floats]:
            right, total = c.right, c.total
            accuracies = np.array([share(right[..., group], total[..., group]) for group in numbers.values()])
            return np.average(accuracies[::2] - accuracies[1::2], axis=0, weights=weights), total.sum(-1)

        return _estimate(formula, *_with_resamples(tally(part.cut(ALL, used), group_of[used])))

    def pair(self, old: Slice, new: Slice) -> Paired:
        groups = self._groups(self._halves(new.items))
        scale = 2 * len(new.items) / (sum(weight for weight, _ in groups.values()) or 1)

        def widens(item: Item) -> float:
            weight, size = groups.get((self._cell_of(item), item.condition), (0, 1))
            return scale * weight / size * (item.is_right == (item.condition == "agreement"))

        before, after = (np.array(list(map(widens, part.items))) for part in (old, new))
        paired = Paired(before, after, np.ones(len(after)), new.clips)
        return paired.of_exactly(*(float(side.mean()) - 1 if groups else None for side in (before, after)))


def _balanced_accuracy(c: Confusion, share: Observed) -> tuple[Floats, Floats]:
    return (share(c.true_yes, c.truth_yes) + share(c.true_no, c.truth_no)) / 2, c.total


def _f1(c: Confusion, share: Observed) -> tuple[Floats, Floats]:
    overlap = share(c.true_yes, c.truth_yes + c.false_yes)
    return 2 * overlap / (1 + overlap), c.total


def _signal_detection(heading: str, hit_weight: float, false_alarm_weight: float, bad: str) -> Counted:
    def formula(c: Confusion, share: Observed) -> tuple[Floats, Floats]:
        hits = share.z(c.true_yes, c.true_yes + c.false_no)
        false_alarms = share.z(c.false_yes, c.false_yes + c.true_no)
        return hit_weight * hits + false_alarm_weight * false_alarms, c.parsed

    return SignalDetection(heading, formula, BOTH, bad=bad, unit=NUMBER, tolerance=SIGNAL_TOLERANCE)


METRICS: dict[str, Metric] = {
    "accuracy": Accuracy("Accuracy", lambda c: c.right, lambda c: c.total),
    "accuracy_gt_yes": Accuracy("GT=Yes", lambda c: c.true_yes, lambda c: c.truth_yes, [YES]),
    "accuracy_gt_no": Accuracy("GT=No", lambda c: c.true_no, lambda c: c.truth_no, [NO]),
    "balanced_accuracy": Balanced("Balanced accuracy", _balanced_accuracy, BOTH),
    "instruction_following": Share("Exact", lambda c: c.exact.total, lambda c: c.total),
    "parse_rate": Share("Parsed", lambda c: c.parsed, lambda c: c.total),
    "exact_accuracy": Accuracy("Exact accuracy", lambda c: c.exact.right, lambda c: c.exact.total),
    "exact_accuracy_gt_yes": Accuracy("Exact, GT=Yes", lambda c: c.exact.true_yes, lambda c: c.exact.truth_yes, [YES]),
    "exact_accuracy_gt_no": Accuracy("Exact, GT=No", lambda c: c.exact.true_no, lambda c: c.exact.truth_no, [NO]),
    "yes_rate": YesRate("Yes-rate", lambda c: c.said_yes, lambda c: c.parsed, BOTH, bad="either"),
    "precision": Precision("Precision", lambda c: c.true_yes, lambda c: c.said_yes, BOTH),
    "recall": Share("Recall", lambda c: c.true_yes, lambda c: c.truth_yes, [YES]),
    "f1": Counted("F1", _f1, [YES]),
    "d_prime": _signal_detection("d'", 1, -1, "down"),
    "criterion": _signal_detection("Criterion", -0.5, -0.5, "either"),
    **CONFIDENCE_METRICS,
    "conflict_gap": Gap("Gap", lambda question: ()),
    "matched_conflict_gap": Gap("Matched gap", lambda question: (question.task, question.label)),
}


def score_change(before: Slice, after: Slice, names: Sequence[str]) -> dict[str, Estimate]:
    """Each counted metric after minus before, on the same questions, with both sides resampled together."""

    def change(metric: Any) -> Formula:
        def difference(c: Confusion, share: Observed) -> tuple[Floats, Floats]:
            (old, _), (new, n) = (metric.formula(Confusion(c.cells[..., side, :, :, :]), share) for side in (0, 1))
            return new - old, n

        return difference

    *totals, _ = _with_resamples(np.stack([tally(before), tally(after)], axis=1))
    # Answers flip one at a time, so the prior is half an answer on each side, not half a clip.
    return {name: _estimate(change(METRICS[name]), totals[0], totals[1], math.inf) for name in names}


def count(part: Slice) -> dict[str, int]:
    c, _, clips = part.derived(_totals)
    counts: dict[str, Any] = {"n": c.total, "clips": clips}
    counts |= {name: getattr(c, name) for name in ("truth_yes", "true_yes", "false_no", "true_no", "false_yes")}
    counts |= {"unparsed": c.total - c.parsed, "exact_yes": c.exact.said_yes}
    return {name: int(value) for name, value in (counts | {"exact_no": c.exact.total - c.exact.said_yes}).items()}


def _totals(part: Slice) -> tuple[Confusion, Confusion, int]:
    return _with_resamples(tally(part))


def _with_resamples(per_clip: Floats) -> tuple[Confusion, Confusion, int]:
    return Confusion(per_clip.sum(0)), Confusion(resample(per_clip)), len(per_clip)


def _estimate(formula: Formula, observed: Confusion, resampled: Confusion, clips: float) -> Estimate:
    value, n = map(float, formula(observed, Observed()))
    if math.isnan(value):
        return Estimate(None, None, None, int(n))
    return Estimate.of(value, formula(resampled, Resampled(clips))[0], n)
