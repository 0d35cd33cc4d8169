"""A question with its answer, and a slice of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..data.choosing import chosen_letter
from ..data.questions import Question, SlicesOf, places_by_slice
from ..data.reading import final_answer, is_exact, yes_or_no
from ..stats.estimates import Estimate, clip_numbers

Derived = TypeVar("Derived")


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
    """What its task scored it, by metric."""
    clip: str | None = None
    """The fingerprint of the files that the model was given."""
    under: dict[str, str] | None = None
    """What it said under each of its task's variations, as read."""
    p_yes: float | None = None
    p_yes_under: dict[str, float] | None = None
    p_options: list[float] | None = None
    """Of each option's letter, in order."""
    p_options_under: dict[str, list[float]] | None = None

    def __post_init__(self) -> None:
        if self.options != () or self.groups != ():  # A file has them as lists.
            vars(self).update(options=tuple(self.options), groups=tuple(self.groups))

    @property
    def final_answer(self) -> str:
        """What every task scores. Empty if there is none."""
        return final_answer(self.answer or "", self.text) if self.read_as is None else self.read_as

    @cached_property
    def reading(self) -> str | None:
        """`Yes` or `No`, or the letter of the option chosen. None if the answer does not parse."""
        if self.options:
            return chosen_letter(self.final_answer, tuple(self.options), self.text)
        return yes_or_no(self.final_answer)

    @property
    def is_exact(self) -> bool:
        return is_exact(self.answer or "")

    @property
    def is_right(self) -> bool:
        """For an open question, by the judge if there was one. A caption is never right."""
        if self.scores is None or self.options:
            return self.reading == self.label
        return bool(self.scores.get("judge_accuracy", self.scores.get("accuracy")))

    def stored(self, *, as_baseline: bool) -> dict[str, Any]:
        """The answer comes first, where a diff's long line is still in view."""
        row: dict[str, Any] = {"answer": self.answer, "label": self.label}
        for name, value in zip(_STORED, _stored_values(self), strict=True):
            is_stated = value is not None and value is not False and value != ()
            if is_stated and not (as_baseline and name.startswith("p_")):
                row[name] = value
        return row if as_baseline else row | {"reading": self.reading, "is_right": self.is_right, "p_yes": self.p_yes}


_STORED = [own.name for own in fields(Item) if own.name != "id"]
_stored_values = attrgetter(*_STORED)


@dataclass(frozen=True, repr=False)
class Slice:
    """Once it is scored, each metric is an attribute."""

    name: str
    items: Sequence[Item]
    counts: Mapping[str, int] = field(default_factory=dict)
    metrics: Mapping[str, Estimate] = field(default_factory=dict)
    wider: "Slice | None" = field(default=None, compare=False)
    """The one that it was cut from. Slices overlap, so they share what is read from each item."""
    places: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp), compare=False)
    """Of its items there."""
    _derived: dict[object, Any] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def clips(self) -> NDArray[np.intp]:
        return clip_numbers(self.wider.clips[self.places] if self.wider else [item.video for item in self.items])

    def column(self, value: Callable[[Item], object]) -> NDArray[Any]:
        """Of each item."""
        if value not in self._derived:
            own = self.wider.column(value)[self.places] if self.wider else np.array(list(map(value, self.items)))
            self._derived[value] = own
        column: NDArray[Any] = self._derived[value]
        return column

    def cut(self, name: str, places: ArrayLike) -> "Slice":
        places = np.asarray(places, np.intp)
        return Slice(name, list(map(self.items.__getitem__, places.tolist())), wider=self, places=places)

    def split(self, slices_of: SlicesOf) -> dict[str, "Slice"]:
        return {name: self.cut(name, places) for name, places in places_by_slice(self.items, slices_of).items()}

    def with_items(self, items: Sequence[Item]) -> "Slice":
        """Other answers to the same questions."""
        other = Slice(self.name, items)
        vars(other)["clips"] = self.clips
        return other

    def derived(self, function: Callable[["Slice"], Derived]) -> Derived:
        """For what several metrics need, worked out once."""
        if function not in self._derived:
            self._derived[function] = function(self)
        value: Derived = self._derived[function]
        return value

    def __getattr__(self, metric: str) -> Estimate:
        metrics: dict[str, Estimate] = self.__dict__.get("metrics", {})
        if metric not in metrics:
            raise AttributeError(f"this slice has no metric {metric!r}; it has {', '.join(metrics)}")
        return metrics[metric]

    def __repr__(self) -> str:
        return f"<slice {self.name!r}, n = {len(self.items)}>"
