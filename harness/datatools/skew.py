"""What can be scored without the clips: by one constant answer, or from a question's wording."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

from ..base.text import escaped, percent, quoted
from ..data.questions import LETTERS, Question, by_slice
from ..data.reading import NO, YES
from ..data.rows import tidy
from ..results.display import Table

COIN = 0.5


def comparable(text: str) -> str:
    return tidy(text).casefold()


@dataclass(frozen=True)
class WordingScores:
    score: float
    """`held_out`, except that no task's Yes/No questions score less than a coin."""
    held_out: float
    """Of the most common label of each wording on the other clips. It falls to 0 where the labels are balanced,
    because leaving a Yes out makes No the majority."""
    ceiling: float
    """The most that any rule which reads only the wording could score."""


@dataclass(frozen=True)
class YesNoSkew:
    n: int
    yes: int
    no: int
    always_no: float
    wording: WordingScores


@dataclass(frozen=True)
class OpenSkew:
    n: int
    most_common: str
    most_common_share: float
    wording: WordingScores


@dataclass(frozen=True)
class ChoiceSkew:
    n: int
    chance: float
    most_common: str
    most_common_share: float
    longest: float
    """The score of always choosing the longest option."""


@dataclass(frozen=True)
class Skew:
    yes_no: dict[str, YesNoSkew]
    open: dict[str, OpenSkew]
    """Of the rows that are not Yes/No questions, multiple choice or captions."""
    captions: int
    choice: dict[str, ChoiceSkew]

    @classmethod
    def of(cls, questions: Sequence[Question]) -> Self:
        key = cache(comparable)
        answered = [question for question in questions if not question.is_caption and not question.options]
        choices = [question for question in questions if question.options]
        choice_slices = by_slice(choices, lambda own: [*own.open_slices, *own.groups])
        open_slices = by_slice(
            (question for question in answered if not question.is_yes_no), lambda own: own.open_slices
        )
        return cls(
            {name: _yes_no_skew(own, key) for name, own in by_slice(own for own in questions if own.is_yes_no).items()},
            {name: _open_skew(own, key) for name, own in open_slices.items()},
            len(questions) - len(answered) - len(choices),
            {name: _choice_skew(own) for name, own in choice_slices.items()},
        )


def _yes_no_skew(questions: Sequence[Question], key: Callable[[str], str]) -> YesNoSkew:
    labels = Counter(question.label for question in questions)
    n = len(questions)
    return YesNoSkew(n, labels[YES], labels[NO], labels[NO] / n, _wording_scores(questions, key, COIN))


def _open_skew(questions: Sequence[Question], key: Callable[[str], str]) -> OpenSkew:
    [(label, count)] = Counter(key(question.label) for question in questions).most_common(1)
    return OpenSkew(len(questions), label, count / len(questions), _wording_scores(questions, key, 0))


def _choice_skew(questions: Sequence[Question]) -> ChoiceSkew:
    [(letter, count)], n = Counter(question.label for question in questions).most_common(1), len(questions)
    longest = 0.0
    for question in questions:
        lengths = list(map(len, question.options))
        longest += (lengths[LETTERS.index(question.label)] == max(lengths)) / lengths.count(max(lengths))
    return ChoiceSkew(n, sum(1 / len(question.options) for question in questions) / n, letter, count / n, longest / n)


def _wording_scores(questions: Sequence[Question], key: Callable[[str], str], guess: float) -> WordingScores:
    """`guess` is what a question scores when no other clip has its wording."""
    wordings: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for question in questions:
        wordings[question.task, key(question.text)][question.video].append(key(question.label))
    held_out: dict[str, float] = defaultdict(float)
    ceiling = 0
    for (task, _), clips in wordings.items():
        totals = Counter(label for labels in clips.values() for label in labels)
        ceiling += max(totals.values())
        held_out[task] += guess * totals.total() if len(clips) == 1 else _right_when_held_out(clips.values(), totals)
    sizes = Counter(question.task for question in questions)
    score = sum(max(held_out[task], guess * size) for task, size in sizes.items())
    return WordingScores(*(right / len(questions) for right in (score, sum(held_out.values()), ceiling)))


def _right_when_held_out(clips: Iterable[list[str]], totals: Mapping[str, int]) -> float:
    """A tie between labels gives each its share."""
    # Counting the labels that have each total spares a pass over thousands of open answers for every clip.
    labels_with_total = Counter(totals.values())
    right = 0.0
    for labels, alike in Counter(tuple(sorted(labels)) for labels in clips).items():
        own = Counter(labels)
        without = labels_with_total.copy()
        for label, count in own.items():
            without[totals[label]] -= 1
            without[totals[label] - count] += 1
        top = max(+without)
        right += alike * sum(count for label, count in own.items() if totals[label] - count == top) / without[top]
    return right


def skew_tables(skew: Skew) -> list[str]:
    def wording(scores: WordingScores) -> list[str]:
        return [percent(scores.score), percent(scores.ceiling)]

    last = ["Wording alone", "At most"]
    yes_no = [
        [escaped(name), f"{s.yes:,}", f"{s.no:,}", percent(s.always_no), *wording(s.wording)]
        for name, s in skew.yes_no.items()
    ]
    open_answers = [
        [escaped(name), f"{s.n:,}", quoted(s.most_common, 20), percent(s.most_common_share), *wording(s.wording)]
        for name, s in skew.open.items()
    ]
    choices = [
        [escaped(name), f"{s.n:,}", percent(s.chance), s.most_common, percent(s.most_common_share), percent(s.longest)]
        for name, s in skew.choice.items()
    ]
    tables = [
        Table("choice", "Multiple choice", ["Slice", "N", "Chance", "Most common", "Share", "Longest option"], choices),
        Table("yes-no", "Yes/No questions", ["Slice", "Yes", "No", "Always No", *last], yes_no),
        Table("open", "Open questions", ["Slice", "N", "Most common", "Share", *last], open_answers),
    ]
    return [str(table) for table in tables if table.rows]
