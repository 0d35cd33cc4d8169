"""Open questions with short answers, which must be the reference, written in any way."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from ...base.text import percent
from ...data.datasets import Dataset
from ...data.prompting import Prompt, Prompting
from ...data.questions import ALL, Question
from ...data.reading import yes_or_no
from ...model.runner import Runner
from ...results.items import Item
from ...results.metric import Metric, score
from ...results.result import Result
from ...results.task import Case, Task, with_scores
from .task import JUDGE_SCORE, OpenAnswers, final_answers
from .words import LETTER, spaced

ARTICLES = frozenset(["a", "an", "the"])
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
)
NUMBERS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())}
# A number keeps its sign and its point, or -1, 1.5 and "1 5" would be alike.
_WORD = re.compile(rf"(?:(?<!\w)-)?\d+(?:\.\d+)?(?![^\W_])|{LETTER}+")


class AskedBriefly(Task):
    """Every row that is no caption: for yes or no, or else for a word or a phrase."""

    none_found = "every row asks for a caption; run the captions suite"
    is_costly = True

    def rows(self, dataset: Dataset) -> list[Question]:
        return [question for question in dataset.questions if not (question.is_caption or question.options)]

    def prompt(self, question: Question, prompting: Prompting) -> Prompt:
        return prompting.prompt(question.text, yes_no=question.is_yes_no, suffix=prompting.qa_suffix)

    def wording(self, prompting: Prompting) -> dict[str, object]:
        return prompting.provenance() | {"qa_suffix": prompting.qa_suffix}


class OpenQuestions(AskedBriefly, OpenAnswers):
    title = "Open questions (%, with 95% intervals)"
    metrics = {  # noqa: RUF012
        "accuracy": Metric("Match", score("accuracy")),
        "judge_accuracy": Metric("Judged right", score("judge_accuracy"), is_judged=True),
        "judge_score": JUDGE_SCORE,
    }

    def scored(self, items: Mapping[str, Item], case: Case, runner: Runner) -> tuple[dict[str, Item], dict[str, Any]]:
        return self.judged(_matched(items), case, runner)

    def scored_alike(self, old: Result, new: Result) -> tuple[Result, Result]:
        return old.with_items(_matched(old.items)), new.with_items(_matched(new.items))

    def remarks_on(self, result: Result) -> Iterator[str]:
        items = result.items.values()
        if result.format == "activitynet-qa" and ALL in result.metrics:
            identical = sum(item.final_answer.casefold() == item.label.casefold() for item in items)
            yield f"by its makers' rule, where 2 is not two, the accuracy is {percent(identical / len(items))}"
        unmatched = [item for item in items if item.scores and not item.scores.get("accuracy") and not item.is_yes_no]
        if wordy := sum(mentions(item.final_answer, item) for item in unmatched):
            advice = "" if result.judge else "; --av-judge can score sentences"
            yield f"{wordy:,} answers hold the reference among other words, which is no match{advice}"
        yield from super().remarks_on(result)


def _matched(items: Mapping[str, Item]) -> dict[str, Item]:
    return with_scores(items, {k: {"accuracy": int(matches(own, items[k]))} for k, own in final_answers(items).items()})


def normalised(text: str) -> list[str]:
    """Without case, punctuation, underscores or articles, and with number words as digits."""
    words = _WORD.findall(spaced(unicodedata.normalize("NFKC", text).casefold()))
    # "A" alone is a choice among options.
    return [NUMBERS.get(word, word) for word in words if word not in ARTICLES] or words


def matches(answer: str, question: Question) -> bool:
    """The whole final answer must match: one that merely holds the reference could list every possibility."""
    if question.is_yes_no:
        return yes_or_no(answer) == question.label
    return (normalised(answer) or answer.strip()) == (normalised(question.label) or question.label)


def mentions(answer: str, question: Question) -> bool:
    return f" {' '.join(normalised(question.label))} " in f" {' '.join(normalised(answer))} "
