"""One model's results on one data set with one decoder."""

from functools import cached_property
from typing import Any

from pydantic import BaseModel, field_validator

from ..data.questions import YES_NO, Kind, by_slice, run_name
from ..tasks.yes_no.metrics import Estimate
from .items import Item


class Run(BaseModel):
    model: str
    dataset: str
    decoder: str
    kind: Kind = YES_NO
    provenance: dict[str, Any]
    notes: list[str] = []
    """What a reader should know about how the answers were made."""
    counts: dict[str, dict[str, int]] = {}
    metrics: dict[str, dict[str, Estimate]]
    """By slice, for the slices in which every question was answered."""
    items: dict[str, Item]

    @field_validator("items", mode="before")
    @classmethod
    def _restore_ids(cls, items: Any) -> Any:
        if not isinstance(items, dict):
            return items
        return {key: item | {"id": key} if isinstance(item, dict) else item for key, item in items.items()}

    @field_validator("provenance")
    @classmethod
    def _check_sizes(cls, provenance: dict[str, Any]) -> dict[str, Any]:
        if not all(isinstance(provenance.get(name, 0), int) for name in ("yes_no_questions", "rows")):
            raise ValueError("the numbers of questions must be whole numbers")
        return provenance

    @property
    def key(self) -> tuple[str, str, str]:
        return self.dataset, self.model, run_name(self.kind, self.decoder)

    @property
    def title(self) -> str:
        what = self.model if self.kind == YES_NO else f"{self.kind} of {self.model}"
        return f"{what} on {self.dataset}" + ("" if self.decoder == "greedy" else f" with {self.decoder}")

    @cached_property
    def slices(self) -> dict[str, list[Item]]:
        """The items of each scored slice."""
        every = by_slice(self.items.values(), self.kind)
        return {name: items for name, items in every.items() if name in self.metrics}

    @property
    def unanswered(self) -> list[Item]:
        return [item for item in self.items.values() if item.answer is None]

    @property
    def whole_size(self) -> int:
        """How many questions of this kind the data set has."""
        return int(self.provenance.get("yes_no_questions" if self.kind == YES_NO else "rows", 0))

    @property
    def is_narrowed(self) -> bool:
        """By `-k` or a limit."""
        return len(self.items) < self.whole_size
