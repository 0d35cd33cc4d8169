"""A question with its answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..data.questions import Question
from ..data.reading import final_answer, is_exact, yes_or_no


@dataclass(frozen=True)
class Item(Question):
    answer: str | None = None
    error: str | None = None
    """Why there is no answer. If missing answers count as wrong, the answer beside it is empty."""
    read_as: str | None = None
    """The final answer, where the text alone does not give it: as from a user's own reader. Empty if there is none."""
    truncated: bool = False
    input_tokens: dict[str, int] | None = None
    decoding: dict[str, Any] | None = None
    scores: dict[str, float] | None = None
    """In a run of captions or open questions: this answer's score under each metric."""

    @cached_property
    def final_answer(self) -> str:
        """What every task scores. Empty if there is none."""
        return final_answer(self.answer or "", self.text) if self.read_as is None else self.read_as

    @cached_property
    def reading(self) -> str | None:
        """`Yes`, `No`, or None if the answer does not parse."""
        return yes_or_no(self.final_answer)

    @cached_property
    def is_exact(self) -> bool:
        return is_exact(self.answer or "")

    @property
    def is_right(self) -> bool:
        """For an open question, by the judge if there was one. A caption is never right."""
        if self.scores is None:
            return self.reading == self.label
        return bool(self.scores.get("judge_accuracy", self.scores.get("accuracy")))
