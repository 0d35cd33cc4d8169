"""Questions, and the slices that they fall into."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from .reading import NO, YES

Condition = Literal["agreement", "conflict", "unlabelled"]
ALL = "all"
LETTERS = "ABCDEFGHIJ"
CONDITIONS: tuple[Condition, ...] = ("agreement", "conflict", "unlabelled")

SOUND_TASK = "Video-driven Audio Hallucination"
SIGHT_TASK = "Audio-driven Video Hallucination"
MATCHING_TASK = "AV Matching"
CAPTION_TASK = "AV Captioning"
AVHBENCH_QUESTIONS = "c40234abe7247816"
"""The fingerprint of AVHBench's QA.json."""


@dataclass(frozen=True)
class Question:
    id: str
    """Made from the content, so it survives reordering of the file."""
    video: str
    task: str
    text: str
    label: str
    condition: Condition
    contested: bool = field(default=False, kw_only=True)
    """It is about one sense of a conflicting clip, whose other sense would give the other answer."""
    options: Sequence[str] = field(default=(), kw_only=True, hash=False)
    """Of a multiple-choice question, without their letters. Its label is then a letter."""
    groups: Sequence[str] = field(default=(), kw_only=True, hash=False)
    """Its benchmark's slices besides the task, such as `duration/30s`."""

    @property
    def is_yes_no(self) -> bool:
        return self.label in (YES, NO)

    @property
    def is_closed(self) -> bool:
        """Its answer is read as one of a few: Yes, No or a letter."""
        return self.is_yes_no or bool(self.options)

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
SlicesOf = Callable[[Question], Iterable[str]]


def by_slice(
    questions: Iterable[AnyQuestion], slices_of: SlicesOf = lambda question: question.slices
) -> dict[str, list[AnyQuestion]]:
    every = list(questions)
    return {name: [every[place] for place in places] for name, places in places_by_slice(every, slices_of).items()}


def places_by_slice(questions: Iterable[Question], slices_of: SlicesOf) -> dict[str, list[int]]:
    """Each slice that has any questions: `all`, the conditions, then the others."""
    slices: dict[str, list[int]] = defaultdict(list)
    for place, question in enumerate(questions):
        for name in slices_of(question):
            slices[name].append(place)
    order = sorted(slices, key=lambda name: (name not in (ALL, *CONDITIONS), name != ALL, name))
    return {name: slices[name] for name in order}
