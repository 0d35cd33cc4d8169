"""A question with its answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from avconflict.harness.questions import Question
from avconflict.harness.reading import is_exact, parse


@dataclass(frozen=True)
class Item(Question):
    answer: str | None = None
    error: str | None = None
    """Why there is no answer."""
    truncated: bool = False
    input_tokens: dict[str, int] | None = None
    decoding: dict[str, Any] | None = None
    scores: dict[str, float] | None = None
    """In a run of captions or open questions: this answer's score under each metric."""

    @cached_property
    def reading(self) -> str | None:
        """`Yes`, `No`, or None if the answer does not parse."""
        return parse(self.answer or "")

    @cached_property
    def is_exact(self) -> bool:
        return is_exact(self.answer or "")

    @property
    def is_right(self) -> bool:
        """For an open question, by the judge if there was one. A caption is never right."""
        if self.scores is None:
            return self.reading == self.label
        return bool(self.scores.get("judge_accuracy", self.scores.get("accuracy")))
