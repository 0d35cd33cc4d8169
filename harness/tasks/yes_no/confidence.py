"""Skill against threshold: the metrics of `p_yes`. A slice has them only if every answer in it has one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...base.errors import InputError
from ...data.questions import Question
from ...data.reading import YES
from ...results.display import Unit
from ...results.items import Item, Slice
from ...results.metric import Metric
from ...stats.estimates import DECIMALS, UNDEFINED, Estimate, Resampled, mean_score, rounded
from ...stats.paired import Paired
from ...stats.resampling import CONFIDENCE, SEED, Floats, resample

FOLDS = 5
BINS = 10


def _probabilities(part: Slice) -> tuple[Floats, Floats]:
    """Each answer's, which is NaN if it has none, and whether the truth is Yes."""
    return part.column(_p_yes), part.column(_is_yes)


def _p_yes(item: Item) -> float:
    return np.nan if item.p_yes is None else float(item.p_yes)


def _is_yes(item: Item) -> float:
    return float(item.label == YES)


class OfConfidence(Metric):
    moves_by_rounding = True

    def applies(self, slice_name: str, questions: Sequence[Question]) -> bool:
        return len({question.label for question in questions}) == 2

    def estimate(self, part: Slice) -> Estimate | None:
        p_yes, _ = part.derived(_probabilities)
        if np.isnan(p_yes).any():
            return None
        return self._estimate(part) if self.applies(part.name, part.items) else UNDEFINED

    def _estimate(self, part: Slice) -> Estimate:
        return mean_score(self.values(part), part.clips, 1)

    def pair(self, old: Slice, new: Slice) -> Paired:
        if any(np.isnan(part.derived(_probabilities)[0]).any() for part in (old, new)):
            raise InputError(
                f"{self.heading} needs p_yes on both sides. A baseline holds none: compare two results files"
            )
        return super().pair(old, new)


class Auroc(OfConfidence):
    """The chance that a Yes question gets a higher p_yes than a No question. Ties count half."""

    def values(self, part: Slice) -> Floats:
        """Each answer's influence (DeLong et al., 1988), whose mean is the AUROC and varies as that does."""
        (_, is_yes), wins = part.derived(_probabilities), _wins(part)
        area = wins[is_yes > 0].mean()
        return area + (wins - area) / np.where(is_yes, is_yes.mean(), 1 - is_yes.mean())

    def _estimate(self, part: Slice) -> Estimate:
        (_, is_yes), wins = part.derived(_probabilities), _wins(part)
        sums = [np.bincount(part.clips, column) for side in (is_yes, 1 - is_yes) for column in (wins * side, side)]
        totals = resample(np.stack(sums, 1, dtype=float)).T
        share, area = Resampled(len(sums[0])), wins[is_yes > 0].mean()
        return Estimate.of(area, (share(*totals[:2]) + share(*totals[2:]) - area).clip(0, 1), len(wins))


def _wins(part: Slice) -> Floats:
    """For each answer, the share of those with the other truth that it is rightly ordered against."""
    p_yes, is_yes = part.derived(_probabilities)
    wins = np.empty(len(p_yes))
    for own, sign in ((is_yes > 0, 1), (is_yes == 0, -1)):
        others = np.sort(sign * p_yes[~own])
        below, up_to = others.searchsorted(sign * p_yes[own], "left"), others.searchsorted(sign * p_yes[own], "right")
        wins[own] = (below + up_to) / (2 * len(others))
    return wins


class AtThreshold(OfConfidence):
    """Accuracy if each fifth of the clips is answered by the threshold that is best on the other four."""

    def applies(self, slice_name: str, questions: Sequence[Question]) -> bool:
        return super().applies(slice_name, questions) and len({question.video for question in questions}) > 1

    def values(self, part: Slice) -> Floats:
        p_yes, is_yes = part.derived(_probabilities)
        folds = np.random.default_rng(SEED).permutation(part.clips.max() + 1)[part.clips] % FOLDS
        thresholds = np.array([best_threshold(p_yes[folds != fold], is_yes[folds != fold]) for fold in range(FOLDS)])
        return ((p_yes > thresholds[folds]) == is_yes).astype(float)


def best_threshold(p_yes: Floats, is_yes: Floats) -> float:
    """Above it, Yes. It lies midway between two probabilities, and of equally good ones it is the middle one."""
    levels, place = np.unique(p_yes, return_inverse=True)
    gains = np.concatenate([[0], np.cumsum(np.bincount(place, 1 - 2.0 * is_yes))])
    cuts, best = np.concatenate([[-1], (levels[:-1] + levels[1:]) / 2, [1]]), np.flatnonzero(gains == gains.max())
    return float(cuts[best[len(best) // 2]])


class CalibrationError(OfConfidence):
    """How far p_yes is from the share of Yes, in ten equal bins of p_yes, weighted by their sizes."""

    def applies(self, slice_name: str, questions: Sequence[Question]) -> bool:
        return True

    def values(self, part: Slice) -> Floats:
        errors, bins = _errors(part)
        return errors * np.sign(np.bincount(bins, errors, BINS))[bins]

    def _estimate(self, part: Slice) -> Estimate:
        (errors, bins), per_clip = _errors(part), np.zeros((part.clips.max() + 1, BINS + 1))
        np.add.at(per_clip, (part.clips, bins), errors)
        per_clip[:, BINS] = np.bincount(part.clips)
        totals = resample(per_clip)
        gaps, value = totals[:, :BINS] / totals[:, BINS:], self.values(part).mean()
        # Noise only adds to it, so the lower end comes from how far the bins' gaps stray: the triangle inequality.
        stray = np.quantile(np.abs(gaps - per_clip[:, :BINS].sum(0) / len(errors)).sum(1), CONFIDENCE)
        return replace(
            Estimate.of(value, np.abs(gaps).sum(1), len(errors)), low=rounded(max(0, value - stray), DECIMALS)
        )


def _errors(part: Slice) -> tuple[Floats, NDArray[np.intp]]:
    p_yes, is_yes = part.derived(_probabilities)
    return p_yes - is_yes, (p_yes * BINS).astype(np.intp).clip(max=BINS - 1)


CONFIDENCE_METRICS: dict[str, Metric] = {
    "auroc": Auroc("AUROC", unit=Unit(top=1, ceiling=1)),
    "accuracy_at_threshold": AtThreshold("Tuned"),
    "calibration_error": CalibrationError("Calibration", bad="up"),
}
