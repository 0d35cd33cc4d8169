"""Sums up the causal tests: activation patching and interventions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..base.text import with_unit_interval
from ..data.questions import Question
from ..results.items import Item
from ..tasks.yes_no.metrics import Estimate, score_change
from .analysis import Analysis, clip_mean, clip_ratio
from .audit import Readings, Sample

TWINS = "twins"
CHANGES = {"accuracy": "accuracy", "d_prime": "d'", "criterion": "criterion"}


def add_patching(analysis: Analysis, pairs: Sequence[tuple[Sequence[Question], Mapping[str, Any]]]) -> None:
    """Each pair is a conflicting clip's questions and its probe's result."""
    sample = Sample([question for questions, _ in pairs for question in questions])
    conflicting = np.concatenate([result["conflicting"] for _, result in pairs])

    def toward_twin(gaps: Sequence[Sequence[float]]) -> np.ndarray:
        return -sample.signs * (np.concatenate(gaps) - conflicting)

    whole = toward_twin([result["agreeing"] for _, result in pairs])
    gap = clip_mean(whole, sample.clips)
    analysis.metrics[TWINS] = {"logit_gap": gap}
    analysis.items = {question.id: {"label": question.label} for question in sample.questions}
    if gap.low is None or gap.high is None or gap.low <= 0 <= gap.high:
        analysis.notes.append(f"no clear gap between the twins, {with_unit_interval(gap)}, so no share of it is given")
        whole[:] = 0
    for site in sorted(pairs[0][1]["patched"], key=_site_order):
        moved = toward_twin([result["patched"][site] for _, result in pairs])
        analysis.metrics[site] = {"recovered": clip_ratio(moved, whole, sample.clips)}


def _site_order(site: str) -> tuple[str, int]:
    modality, _, layer = site.partition(" ")
    return (modality, int(layer)) if layer else ("~", 0)


def add_interventions(
    analysis: Analysis, questions: Sequence[Question], clean: Readings, trials: Mapping[str, Readings]
) -> None:
    def items(readings: Readings) -> list[Item]:
        return [Item(**vars(q), answer=reading or "") for q, (_, reading) in zip(questions, readings, strict=True)]

    before = items(clean)
    analysis.items = {item.id: {"reading": item.reading, "label": item.label} for item in before}
    for name, readings in trials.items():
        changes = score_change(before, items(readings), list(CHANGES))
        analysis.metrics[name] = {f"{metric}_change": estimate for metric, estimate in changes.items()}
        analysis.facts[name] = {"verdict": verdict(changes)}


def verdict(changes: Mapping[str, Estimate]) -> str:
    """Names every measure, since one whose interval holds zero may still have moved far."""
    names = defaultdict(list)
    for metric, name in CHANGES.items():
        low, high = changes[metric].low, changes[metric].high
        way = "unknown" if low is None or high is None else "fell" if high < 0 else "rose" if low > 0 else "unclear"
        names[way].append(name)
    if len(names["unclear"]) == len(CHANGES):
        return "no clear change"
    forms = {"fell": "{} fell", "rose": "{} rose", "unclear": "no clear change in {}", "unknown": "{} not measurable"}
    listed = {way: " and ".join(own).replace(" and", ",", max(0, len(own) - 2)) for way, own in names.items() if own}
    return "; ".join(form.format(listed[way]) for way, form in forms.items() if way in listed)
