"""Questions, and the slices that they fall into."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from .reading import NO, YES

Condition = Literal["agreement", "conflict", "unlabelled"]
Kind = Literal["yes-no", "captions", "qa"]
"""Which of a data set's rows a run asks, and how it scores them."""
YES_NO: Kind = "yes-no"
CAPTIONS: Kind = "captions"
QA: Kind = "qa"
ALL = "all"
CONDITIONS: tuple[Condition, ...] = ("agreement", "conflict", "unlabelled")

SOUND_TASK = "Video-driven Audio Hallucination"
SIGHT_TASK = "Audio-driven Video Hallucination"
MATCHING_TASK = "AV Matching"
CAPTION_TASK = "AV Captioning"


@dataclass(frozen=True)
class Question:
    id: str
    """Made from the content, so it survives reordering of the file."""
    video: str
    task: str
    text: str
    label: str
    condition: Condition

    @property
    def is_yes_no(self) -> bool:
        return self.label in (YES, NO)

    @property
    def is_caption(self) -> bool:
        return "caption" in self.task.casefold() and not self.is_yes_no

    @property
    def slices(self) -> list[str]:
        names = [ALL, self.condition]
        if self.task:
            names.append(self.task)
            if self.condition != "unlabelled":
                names.append(f"{self.task}/{self.condition}")
        return names

    @property
    def open_slices(self) -> list[str]:
        """A task such as `Audio/Counting` also counts toward `Audio`."""
        tasks = [] if self.task == CAPTION_TASK else [self.task.partition("/")[0], self.task]
        condition = "" if self.condition == "unlabelled" else self.condition
        return list(dict.fromkeys(filter(None, [ALL, condition, *tasks])))


AnyQuestion = TypeVar("AnyQuestion", bound=Question)


def of_kind(questions: Sequence[Question], kind: Kind) -> list[Question]:
    """The rows that a run of this kind asks."""
    if kind == YES_NO:
        return [question for question in questions if question.is_yes_no]
    if kind == QA:
        return [question for question in questions if not question.is_caption]
    # Rows with one clip and one prompt are one caption's references.
    return list({(row.video, row.text): row for row in caption_rows(questions)}.values())


def caption_rows(questions: Sequence[Question]) -> list[Question]:
    captions = [question for question in questions if question.is_caption]
    return captions or [question for question in questions if not question.task and not question.is_yes_no]


def by_slice(questions: Iterable[AnyQuestion], kind: Kind = YES_NO) -> dict[str, list[AnyQuestion]]:
    """Each slice that has any questions: `all`, the conditions, then the tasks. For Yes/No, only such questions."""
    slices: dict[str, list[AnyQuestion]] = defaultdict(list)
    for question in questions:
        if question.is_yes_no or kind != YES_NO:
            for name in question.slices if kind == YES_NO else question.open_slices:
                slices[name].append(question)
    return {
        name: slices[name]
        for name in sorted(slices, key=lambda name: (name not in (ALL, *CONDITIONS), name != ALL, name))
    }


def run_name(kind: Kind, decoder: str) -> str:
    """Tells a model's runs on one data set apart, and names their baselines."""
    return decoder if kind == YES_NO else f"{kind}+{decoder}".removesuffix("+greedy")
