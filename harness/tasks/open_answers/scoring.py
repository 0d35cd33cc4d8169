"""Gives each answer to a caption row or an open question its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...compute.store import Store
from ...data.datasets import Dataset
from ...data.questions import CAPTIONS, QA, Kind, Question, caption_rows
from ...model.external import External
from ...results.items import Item
from ...results.result import Run
from ..yes_no.metrics import DECIMALS
from .judge import Scores, Submission, get_verdicts, judge_provenance
from .metrics import METRICS, metrics_of
from .qa import matches
from .words import spaced

# In the provenance of captions whose scores differ from those of their whole texts, split at spaces, as 0.2 took them.
FINAL_WORDS = {"scored_on": "final answers"}


def with_scores(items: Mapping[str, Item], dataset: Dataset, kind: Kind) -> tuple[dict[str, Item], dict[str, Any]]:
    """The scored items, and the provenance of their scores."""
    if kind != CAPTIONS:
        return _matched(items), {}
    from .caption_scores import LIBRARIES  # NLTK takes a second to import.

    scored_by = {"scorers": LIBRARIES, **(FINAL_WORDS if _needs_final_words(items) else {})}
    return _captioned(items, caption_rows(dataset.questions)), scored_by


def scored_alike(old: Run, new: Run) -> tuple[Run, Run]:
    """Two runs of the same questions, scored again where an earlier release read one of them differently."""
    runs = old, new
    if new.kind == QA:
        items = [_matched(run.items) for run in runs]
    elif new.kind == CAPTIONS and any(
        _needs_final_words(run.items) and not FINAL_WORDS.keys() <= run.provenance.keys() for run in runs
    ):
        # A run keeps one reference for each caption, so both sides are held to that one.
        items = [_captioned(run.items, list(old.items.values())) for run in runs]
    else:
        return runs
    before, after = (Run.model_validate(dict(run) | {"items": own}) for run, own in zip(runs, items, strict=True))
    return before, after


def _needs_final_words(items: Mapping[str, Item]) -> bool:
    return any(
        spaced(item.final_answer) != (item.answer or "").strip() or spaced(item.label) != item.label
        for item in items.values()
    )


def _final_answers(items: Mapping[str, Item]) -> dict[str, str]:
    return {key: item.final_answer for key, item in items.items() if item.answer is not None}


def _matched(items: Mapping[str, Item]) -> dict[str, Item]:
    answers = _final_answers(items)
    return _adding(items, {key: {"accuracy": int(matches(answers[key], items[key]))} for key in answers})


def _captioned(items: Mapping[str, Item], references: Sequence[Question]) -> dict[str, Item]:
    from .caption_scores import caption_scores

    return _adding(items, caption_scores(references, _final_answers(items)))


def with_verdicts(
    items: Mapping[str, Item], kind: Kind, judge: External, store: Store
) -> tuple[dict[str, Item], dict[str, Any]]:
    answers = _final_answers(items)
    submissions = {key: Submission(kind, items[key].text, items[key].label, own) for key, own in answers.items() if own}
    verdicts = get_verdicts(judge, submissions.values(), store)
    nothing: Scores = {name: 0 for name in metrics_of(kind, judged=True) if METRICS[name].is_judged}
    scores = dict.fromkeys(answers, nothing) | {key: verdicts[own] for key, own in submissions.items()}
    return _adding(items, scores), judge_provenance(judge)


def _adding(items: Mapping[str, Item], scores: Mapping[str, Scores]) -> dict[str, Item]:
    def added(item: Item) -> Item:
        rounded = {metric: round(value, DECIMALS) for metric, value in scores[item.id].items()}
        return replace(item, scores=(item.scores or {}) | rounded)

    return {key: added(item) if key in scores else item for key, item in items.items()}
