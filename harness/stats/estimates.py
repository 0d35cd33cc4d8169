"""Values with their intervals over clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .resampling import Floats, chance_flips, half_clips, interval, resample

DECIMALS = 6
PROBE_DECIMALS = 4
"""What is measured inside a model moves more with the machine."""


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, over `n` questions. All three are None where it is undefined.

    One clip has no spread to resample, so a measurement on it has a value alone.
    """

    value: float | None
    low: float | None
    high: float | None
    n: int

    @staticmethod
    def of(value: float, resampled: Floats, n: float, decimals: int = DECIMALS) -> "Estimate":
        low, high = interval(value, resampled)
        return Estimate(rounded(value, decimals), rounded(low, decimals), rounded(high, decimals), int(n))


UNDEFINED = Estimate(None, None, None, 0)


class Observed:
    """Shares as counted."""

    def __call__(self, hits: Floats, total: Floats) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            return hits / total

    def z(self, hits: Floats, total: Floats) -> Floats:
        # A rate of 0 or 1 moves half an answer inward, as is usual, to keep d' finite.
        return np.array(NormalDist().inv_cdf(float(np.clip(hits, 0.5, total - 0.5) / total)) if total > 0.5 else np.nan)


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
        return _probits(self(hits, total).clip(1e-12, 1 - 1e-12).tobytes())


@lru_cache(maxsize=2)
def _probits(shares: bytes) -> Floats:
    """d' and the criterion ask for the same two in turn."""
    return np.array(list(map(NormalDist().inv_cdf, np.frombuffer(shares).tolist())))


def clip_numbers(clips: ArrayLike) -> NDArray[np.intp]:
    return np.unique(clips, return_inverse=True)[1]


def mean_score(values: Floats, clips: NDArray[np.intp], top: float | None, weights: Floats | None = None) -> Estimate:
    """Of scores from 0 to `top`, or without such bounds. `weights` have a mean of one."""
    values = values if weights is None else values * weights
    per_clip = np.stack([np.bincount(clips, weights), np.bincount(clips, values)], axis=1, dtype=float)
    if len(per_clip) == 1 and not top:
        return Estimate(rounded(values.mean(), DECIMALS), None, None, len(values))
    sizes, totals = resample(per_clip).T
    means = top * Resampled(len(per_clip))(totals / top, sizes) if top else totals / sizes
    return Estimate.of(float(values.mean()), means, len(values))


def clip_ratio(tops: ArrayLike, bottoms: ArrayLike, clips: Sequence[str], *, flips: bool = False) -> Estimate:
    """The sum of `tops` over that of `bottoms`, one of each per question. `flips` says that the tops count flips."""
    numbers = clip_numbers(clips)
    per_clip = np.stack([np.bincount(numbers, np.asarray(values, float)) for values in (tops, bottoms)], 1, dtype=float)
    top, bottom = per_clip.sum(0)
    if not bottom:
        return UNDEFINED
    if np.count_nonzero(per_clip[:, 1]) == 1 and not flips:
        return Estimate(rounded(top / bottom), None, None, int(np.count_nonzero(bottoms)))
    totals = resample(per_clip)
    ratios = (totals[:, 0] + flips * chance_flips()) / totals[:, 1]
    return Estimate.of(top / bottom, ratios, int(np.count_nonzero(bottoms)), PROBE_DECIMALS)


def clip_mean(
    values: ArrayLike, clips: Sequence[str], weights: ArrayLike | None = None, *, flips: bool = False
) -> Estimate:
    weights = np.ones(len(clips)) if weights is None else np.asarray(weights, float)
    return clip_ratio(np.asarray(values, float) * weights, weights, clips, flips=flips)


def rounded(value: float, decimals: int = PROBE_DECIMALS) -> float:
    return round(float(value), decimals) + 0.0  # no "-0.0"
