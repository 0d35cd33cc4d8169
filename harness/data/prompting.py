"""What a model is shown and asked, and how strictly it is judged."""

from dataclasses import dataclass

from ..base.errors import InputError
from .own_reader import OwnReader

YES_NO_SUFFIX = " Answer yes or no."
QA_SUFFIX = " Answer the question using a single word or phrase."
YES_NO_TOKENS = 8
OPEN_TOKENS = 64
REASONING_TOKENS = 4096
MAX_FRAMES = 1024
READERS = ("pyav", "decord")


@dataclass(frozen=True)
class Inputs:
    """How a clip reaches the model; part of every answer's key. None means the model's own default."""

    system_prompt: str | None = None
    frames: int | None = None
    reader: str = "pyav"
    mute: bool = False
    blank: bool = False

    def __post_init__(self) -> None:
        if self.frames is not None and not 1 <= self.frames <= MAX_FRAMES:
            raise InputError(f"the frame count must be from 1 to {MAX_FRAMES}, not {self.frames}")
        if self.reader not in READERS:
            raise InputError(f"unknown frame reader {self.reader!r}; choose from {', '.join(READERS)}")


@dataclass(frozen=True)
class Prompt:
    text: str
    max_new_tokens: int


@dataclass(frozen=True)
class Prompting:
    suffix: str = YES_NO_SUFFIX
    max_new_tokens: int | None = None
    qa_suffix: str = QA_SUFFIX

    def __post_init__(self) -> None:
        if self.max_new_tokens is not None and self.max_new_tokens < 1:
            raise InputError(f"the token limit must be at least 1, not {self.max_new_tokens}")

    def provenance(self, *, brief: bool = False) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if brief or name != "qa_suffix"}

    def prompt(self, question: str, *, yes_no: bool, brief: bool = False) -> Prompt:
        """`brief` is for an open question whose answer is to be matched."""
        # Ini files and shells drop the leading space, and some question files already end in the suffix.
        suffix = (self.suffix if yes_no else self.qa_suffix if brief else "").strip()
        limit = self.max_new_tokens or (YES_NO_TOKENS if yes_no else OPEN_TOKENS)
        return Prompt(question if question.endswith(suffix) else f"{question} {suffix}", limit)


@dataclass(frozen=True)
class Marking:
    """How replies are read. No part of any answer's key."""

    answer_reader: OwnReader | None = None
    missing_as_wrong: bool = False

    def provenance(self) -> dict[str, object]:
        reader = {"answer_reader": self.answer_reader.target} if self.answer_reader else {}
        return {**reader, **({"missing_as_wrong": True} if self.missing_as_wrong else {})}


@dataclass(frozen=True)
class Strictness:
    tolerance: float = 1.0
    """In points: the smallest change that can fail."""
    exact: bool = False
    """Any changed answer fails."""

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance <= 100:
            raise InputError(f"the tolerance must be from 0 to 100 points, not {self.tolerance}")
