"""The metrics of captions and open questions. Each is a mean over answers, with an interval over clips."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ...data.questions import CAPTIONS, QA, Kind
from ...results.items import Item
from ...stats.resampling import interval, resample
from ..yes_no.metrics import DECIMALS, Estimate, Resampled
from ..yes_no.tally import Floats, clip_numbers
from .words import LETTER, spaced

OPENING = "common_opening"
OPENING_WORDS = 4
JUDGE_TOP = 5


@dataclass(frozen=True)
class Metric:
    heading: str
    kinds: tuple[Kind, ...]
    top: float = 1
    """A hundred points."""
    ceiling: float = 1
    is_judged: bool = False
    better: int = 1


METRICS = {
    "accuracy": Metric("Match", (QA,)),
    "cider": Metric("CIDEr", (CAPTIONS,), ceiling=10),
    "meteor": Metric("METEOR", (CAPTIONS,)),
    "judge_accuracy": Metric("Judged right", (QA,), is_judged=True),
    "judge_score": Metric("Judge's 0-5", (CAPTIONS, QA), top=JUDGE_TOP, ceiling=JUDGE_TOP, is_judged=True),
    OPENING: Metric("Common opening", (CAPTIONS,), better=-1),
}


def metrics_of(kind: Kind, *, judged: bool) -> list[str]:
    return [name for name, metric in METRICS.items() if kind in metric.kinds and (judged or not metric.is_judged)]


def opening(caption: str) -> str:
    return " ".join(re.findall(f"{LETTER}+", spaced(caption.casefold()))[:OPENING_WORDS])


def commonest_opening(captions: Iterable[str]) -> tuple[str, int]:
    """Of equally common ones, the first in the alphabet."""
    return min(Counter(map(opening, captions)).items(), key=lambda pair: (-pair[1], pair[0]))


def values(metric: str, items: Sequence[Item], phrase_from: Sequence[Item] = ()) -> Floats:
    """One per item of a slice. The common opening is that of the items themselves, or of `phrase_from`."""
    if metric == OPENING:
        phrase, _ = commonest_opening(item.final_answer for item in phrase_from or items)
        return np.array([opening(item.final_answer) == phrase for item in items], dtype=float)
    return np.array([(item.scores or {})[metric] for item in items], dtype=float)


def score_open(items: Sequence[Item], metrics: Sequence[str]) -> dict[str, Estimate]:
    clips = clip_numbers(items)
    columns = [np.ones(len(items)), *(values(metric, items) for metric in metrics)]
    per_clip = np.stack([np.bincount(clips, column) for column in columns], axis=1).astype(float)
    sizes, *totals = resample(per_clip).T
    estimates = {}
    for metric, column, total in zip(metrics, columns[1:], totals, strict=True):
        mean, top = float(column.mean()), METRICS[metric].top
        bounds = interval(mean, top * Resampled(len(per_clip))(total / top, sizes))
        value, low, high = (round(number, DECIMALS) for number in (mean, *bounds))
        # One caption always has its own opening.
        is_defined = metric != OPENING or len(items) > 1
        estimates[metric] = Estimate(value, low, high, len(items)) if is_defined else Estimate(None, None, None, 1)
    return estimates
