"""Sums up the logit lens and AV survival."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..base.text import MISSING
from ..data.questions import ALL, Question
from .analysis import BY_TOKEN, BY_WORD, Analysis, clip_mean, rounded

CURVES = ("p_answer", "p_yes", "p_no")


def settles_at(values: Sequence[object]) -> int:
    """The first layer from which the value never changes again."""
    return next((layer + 1 for layer in reversed(range(len(values))) if values[layer] != values[-1]), 0)


def top_words(lens: Mapping[str, Any]) -> list[str | int]:
    """Each layer's top token less its case, spaces and punctuation; or its id, if that leaves nothing."""
    tops = zip(lens["top_text"], lens["top"], strict=True)
    return ["".join(filter(str.isalnum, text)).casefold() or token for text, token in tops]


def add_lens(analysis: Analysis, lenses: Mapping[Question, Mapping[str, Any]]) -> None:
    groups = defaultdict(list)
    for question, lens in lenses.items():
        analysis.items[question.id] = {
            BY_WORD: settles_at(top_words(lens)),
            BY_TOKEN: settles_at(lens["top"]),
            "decision_layer": settles_at([gap > 0 for gap in lens["gap"]]),
            "reading": lens["reading"],
            "label": question.label,
        }
        for name in (ALL, question.condition, f"{question.condition}/{question.label}"):
            groups[name].append(question)

    for name in sorted(groups, key=lambda name: (name != ALL, name)):
        questions = groups[name]
        clips, items = [question.video for question in questions], [analysis.items[q.id] for q in questions]
        analysis.metrics[name] = {
            metric: clip_mean([item[metric] for item in items], clips)
            for metric in (BY_WORD, BY_TOKEN, "decision_layer")
        }
        snaps = {form: sorted(item[form] for item in items) for form in (BY_WORD, BY_TOKEN)}
        tops = zip(*(lenses[question]["top_text"] for question in questions), strict=True)
        analysis.facts[name] = {
            **{f"{form}_sd": rounded(np.std(layers)) for form, layers in snaps.items()},
            **{f"{form}_counts": dict(Counter(map(str, layers))) for form, layers in snaps.items()},
            **{curve: list(map(rounded, np.mean([lenses[q][curve] for q in questions], axis=0))) for curve in CURVES},
            "top_token": [Counter(layer).most_common(1)[0][0] for layer in tops],
        }


def snap_summary(lens: Analysis, form: str) -> str:
    if form not in lens.metrics[ALL]:
        return MISSING
    return f"{lens.metrics[ALL][form].value:.1f} ± {lens.facts[ALL][f'{form}_sd']:.1f}"


def add_survival(analysis: Analysis, by_video: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    clips = list(by_video)
    curves = {kind: np.array([by_video[clip][kind] for clip in clips]) for kind in ("raw", "corrected")}
    for layer in range(curves["raw"].shape[1]):
        analysis.metrics[f"layer {layer}"] = {kind: clip_mean(curves[kind][:, layer], clips) for kind in curves}
