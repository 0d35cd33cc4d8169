"""The plain data that the driver and its replicas exchange."""

from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..compute.features_folder import FeaturesFolder
from ..compute.fill import Failure
from ..data.prompting import Prompt
from ..media.clip_files import ClipFiles
from ..media.perturbations import Inputs
from .checkpoints import Checkpoint
from .decoders import Decoder

# Part of every answer's key. Raise it with any change to our code that can change an answer by more than rounding.
ENGINE_VERSION = 1
# A replica keeps this many of a base's variants in memory, so a job has no more.
VARIANTS_AT_ONCE = 4


@dataclass(frozen=True)
class Request:
    """One question for one model and decoder."""

    key: str
    checkpoint: Checkpoint | None
    """None if we do not load the model ourselves."""
    decoder: Decoder
    prompt: Prompt


@dataclass(frozen=True)
class ClipRequests:
    files: ClipFiles
    inputs: Inputs
    requests: tuple[Request, ...]


@dataclass(frozen=True)
class Job:
    """A few clips with all their questions, for models on one base."""

    clips: tuple[ClipRequests, ...]
    dtype: str
    top: int = 0
    """How many of the best tokens to report at each step."""
    features: FeaturesFolder | None = None

    def one_clip_each(self) -> list["Job"]:
        return [replace(self, clips=(clip,)) for clip in self.clips]


@dataclass
class Answer:
    text: str
    tokens: list[int] = field(default_factory=list)
    truncated: bool = False
    input_tokens: dict[str, int] = field(default_factory=dict)
    """Tokens read per modality: the proof that the sound arrived."""
    top: list[list[tuple[int, float]]] = field(default_factory=list)
    decoding: dict[str, Any] = field(default_factory=dict)
    """From a contrastive decoder: its steps, how many were gated, its forward passes, and what dominated."""
    p_yes: float | None = None
    """P(Yes) / (P(Yes) + P(No)) at the answer's first word."""
    p_options: list[float] | None = None
    """Likewise for each option's letter. They add up to 1."""


Reply = Answer | Failure


@dataclass
class Work:
    answered: int = 0
    cached: int = 0
    clips_encoded: int = 0
    """Those for which a tower ran."""
    tokens_prefilled: int = 0
    model_loads: int = 0
    asked_again: int = 0
    """With more tokens. These are not among the answered and cached, which count each question once."""

    def __add__(self, other: "Work") -> "Work":
        return Work(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    def __str__(self) -> str:
        again = f" ({self.asked_again:,} asked again at length)" * bool(self.asked_again)
        return (
            f"{self.answered:,} answered and {self.cached:,} from the store{again}; "
            f"{self.clips_encoded:,} clips encoded, {self.tokens_prefilled:,} tokens prefilled, "
            f"model loads: {self.model_loads}"
        )


@dataclass
class Outcome:
    """A job's result: an answer or a failure under each request's key."""

    replies: dict[str, Answer | Failure] = field(default_factory=dict)
    work: Work = field(default_factory=Work)
    code: set[Path] = field(default_factory=set)
    """For a model that only returns text: the user's files that it has run so far."""
