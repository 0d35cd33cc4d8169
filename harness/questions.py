"""Questions, and the slices that they fall into."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeVar

from avconflict.harness.reading import NO, YES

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
    def slices(self) -> list[str]:
        names = [ALL, self.condition]
        if self.task:
            names.append(self.task)
            if self.condition != "unlabelled":
                names.append(f"{self.task}/{self.condition}")
        return names


AnyQuestion = TypeVar("AnyQuestion", bound=Question)


def by_slice(questions: Iterable[AnyQuestion]) -> dict[str, list[AnyQuestion]]:
    """The Yes/No questions of each slice that has any: `all`, the conditions, then the tasks."""
    slices: dict[str, list[AnyQuestion]] = defaultdict(list)
    for question in questions:
        if question.is_yes_no:
            for name in question.slices:
                slices[name].append(question)
    return {
        name: slices[name]
        for name in sorted(slices, key=lambda name: (name not in (ALL, *CONDITIONS), name != ALL, name))
    }
