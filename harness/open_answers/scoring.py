"""Gives each answer to a caption row or an open question its scores."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from avconflict.harness.datasets import Dataset
from avconflict.harness.external import External
from avconflict.harness.items import Item
from avconflict.harness.metrics import DECIMALS
from avconflict.harness.open_answers.judging import Scores, Submission, get_verdicts, judge_provenance
from avconflict.harness.open_answers.matching import matches
from avconflict.harness.questions import CAPTIONS, Kind, caption_rows
from avconflict.harness.store import Store


def with_scores(items: Mapping[str, Item], dataset: Dataset, kind: Kind) -> tuple[dict[str, Item], dict[str, Any]]:
    """The scored items, and the provenance of their scores."""
    answers = {key: item.answer for key, item in items.items() if item.answer is not None}
    if kind != CAPTIONS:
        return _adding(items, {key: {"accuracy": int(matches(answers[key], items[key]))} for key in answers}), {}
    from avconflict.harness.open_answers.captions import LIBRARIES, caption_scores  # NLTK takes a second to import.

    return _adding(items, caption_scores(caption_rows(dataset.questions), answers)), {"scorers": LIBRARIES}


def with_verdicts(
    items: Mapping[str, Item], kind: Kind, judge: External, store: Store
) -> tuple[dict[str, Item], dict[str, Any]]:
    submissions = {
        key: Submission(kind, item.text, item.label, item.answer)
        for key, item in items.items()
        if item.answer is not None
    }
    verdicts = get_verdicts(judge, submissions.values(), store)
    return _adding(items, {key: verdicts[own] for key, own in submissions.items()}), judge_provenance(judge)


def _adding(items: Mapping[str, Item], scores: Mapping[str, Scores]) -> dict[str, Item]:
    def added(item: Item) -> Item:
        rounded = {metric: round(value, DECIMALS) for metric, value in scores[item.id].items()}
        return replace(item, scores=(item.scores or {}) | rounded)

    return {key: added(item) if key in scores else item for key, item in items.items()}
