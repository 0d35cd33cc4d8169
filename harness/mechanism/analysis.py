"""The result of one analysis of one model, and its drift from a baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, model_validator

from ..base.errors import InputError
from ..data.prompting import Strictness
from ..stats.resampling import chance_flips, interval, resample
from ..tasks.yes_no.metrics import UNDEFINED, Estimate

DECIMALS = 4
BY_WORD, BY_TOKEN = "snap_layer", "token_snap_layer"
# Per analysis, the gated metrics and the smallest change that can fail, in each one's own unit.
TOLERANCES = {
    "lens": {BY_WORD: 0.5, BY_TOKEN: 0.5},
    "survival": {"corrected": 0.05},
    "heads": {"delta": 0.01, "logit_delta": 0.05},
    "patching": {"logit_gap": 0.5, "recovered": 0.05},
    "interventions": {"accuracy_change": 0.02, "d_prime_change": 0.1, "criterion_change": 0.1},
}
ROUNDING = 1e-3
# In the provenance of an update that samples fewer of the same questions than its baseline: how many that holds.
FULLER_BASELINE = "baseline_sample"


class Analysis(BaseModel):
    model: str
    dataset: str
    analysis: str
    provenance: dict[str, Any]
    notes: list[str] = []
    metrics: dict[str, dict[str, Estimate]] = {}
    """By row: a slice, a head, a layer or a trial."""
    facts: dict[str, dict[str, Any]] = {}
    """By row: whatever has no interval."""
    items: dict[str, dict[str, Any]] = {}
    """By question id, for every question that it rests on."""

    @model_validator(mode="after")
    def _name_the_snap_layer_by_token(self) -> Self:
        """A lens with only one snap layer was stored by 0.2, which compared tokens."""
        if self.analysis == "lens" and not any(BY_TOKEN in row for row in self.metrics.values()):
            for rows in (self.metrics, self.facts, self.items):
                for name, row in rows.items():
                    rows[name] = {key.replace(BY_WORD, BY_TOKEN): value for key, value in row.items()}
        return self

    @property
    def key(self) -> tuple[str, str, str]:
        return self.dataset, self.model, self.analysis

    @property
    def title(self) -> str:
        return f"{self.analysis} of {self.model} on {self.dataset}"

    @property
    def is_narrowed(self) -> bool:
        return self.provenance.get("limit") is not None or FULLER_BASELINE in self.provenance

    @property
    def calibrated_heads(self) -> list[str]:
        return [
            row for row, facts in self.facts.items() if row in self.metrics and facts.get("label", "none") != "none"
        ]


@dataclass(frozen=True)
class Drift:
    """A gated value that left its baseline's interval, or a calibrated head that the baseline did not measure."""

    row: str
    metric: str
    old: Estimate
    new: Estimate

    def __str__(self) -> str:
        if self.old.value is None:
            return (
                f"{self.row}: newly calibrated, with {self.metric} {self.new.value:.3f}; the baseline screened it out"
            )
        new = "not measured" if self.new.value is None else f"{self.new.value:.3f}"
        interval = "" if None in (self.old.low, self.old.high) else f" [{self.old.low:.3f}, {self.old.high:.3f}]"
        return f"{self.row}: {self.metric} {self.old.value:.3f}{interval} -> {new}"


def drifts(old: Analysis, new: Analysis, strictness: Strictness) -> list[Drift]:
    for key in ("questions", "sample", "probe"):
        if old.provenance.get(key) != new.provenance.get(key):
            what = "other settings" if key == "probe" else "other questions"
            raise InputError(f"incomparable: the baseline is for {what} ({old.provenance.get(key)})")
    return [
        drift for drift in _gated(old, new) if _has_moved(drift, TOLERANCES[new.analysis][drift.metric], strictness)
    ]


def _gated(old: Analysis, new: Analysis) -> Iterator[Drift]:
    rows = old.metrics.keys() & new.metrics.keys()
    if new.analysis == "heads" and old.calibrated_heads:
        rows = {*old.calibrated_heads, *(rows & {*new.calibrated_heads})}
    for row, estimates in old.metrics.items():
        for metric in TOLERANCES[new.analysis] if row in rows else ():
            # Like with like: by word where both have it, and else by token.
            if new.analysis == "lens" and (metric == BY_WORD) != (BY_WORD in estimates and BY_WORD in new.metrics[row]):
                continue
            if estimates.get(metric, UNDEFINED).value is not None:
                yield Drift(row, metric, estimates[metric], new.metrics.get(row, {}).get(metric, UNDEFINED))
    # With the same model and inputs, only a wider screen can have found them.
    if old.provenance != new.provenance:
        unmeasured = (row for row in new.calibrated_heads if row not in old.metrics)
        yield from (Drift(row, "logit_delta", UNDEFINED, new.metrics[row]["logit_delta"]) for row in unmeasured)


def _has_moved(drift: Drift, tolerance: float, strictness: Strictness) -> bool:
    old, value = drift.old, drift.new.value
    if value is None or old.value is None or old.low is None or old.high is None:
        return True
    if strictness.exact:
        return abs(value - old.value) > ROUNDING
    return not old.low <= value <= old.high and abs(value - old.value) > tolerance * strictness.tolerance + 1e-9


def clip_ratio(tops: ArrayLike, bottoms: ArrayLike, clips: Sequence[str], *, flips: bool = False) -> Estimate:
    """The sum of `tops` over that of `bottoms`, one of each per question, with an interval over clips.

    `flips` says that the tops count flipped answers.
    """
    numbers = np.unique(clips, return_inverse=True)[1]
    per_clip = np.stack([np.bincount(numbers, np.asarray(values, float)) for values in (tops, bottoms)], 1, dtype=float)
    top, bottom = per_clip.sum(0)
    if not bottom:
        return UNDEFINED
    totals = resample(per_clip)
    low, high = interval(top / bottom, (totals[:, 0] + flips * chance_flips()) / totals[:, 1])
    return Estimate(rounded(top / bottom), rounded(low), rounded(high), int(np.count_nonzero(bottoms)))


def clip_mean(
    values: ArrayLike, clips: Sequence[str], weights: ArrayLike | None = None, *, flips: bool = False
) -> Estimate:
    weights = np.ones(len(clips)) if weights is None else np.asarray(weights, float)
    return clip_ratio(np.asarray(values, float) * weights, weights, clips, flips=flips)


def rounded(value: float) -> float:
    return round(float(value), DECIMALS) + 0.0
