"""The plain data that the driver and its replicas exchange."""

from dataclasses import astuple, dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ..compute.devices import Placement
from ..data.prompting import Inputs, Prompt
from ..media.clip_files import ClipFiles
from .checkpoints import BaseWeights, Checkpoint
from .decoders import Decoder
from .descriptions import Description

# Part of every answer's key. Raise it with any change to our code that can change an answer by more than rounding.
ENGINE_VERSION = 1


@dataclass(frozen=True)
class Request:
    """One question for one model and decoder."""

    key: str
    checkpoint: Checkpoint
    decoder: Decoder
    prompt: Prompt


@dataclass(frozen=True)
class ClipRequests:
    files: ClipFiles
    requests: tuple[Request, ...]


@dataclass(frozen=True)
class Job:
    """A few clips with all their questions, for models on one base."""

    clips: tuple[ClipRequests, ...]
    inputs: Inputs
    dtype: str
    top: int = 0
    """How many of the best tokens to report at each step."""
    expected: Description | None = None
    """For a model that only returns text: what its answers' keys took it to be."""

    @property
    def base(self) -> BaseWeights:
        return self.clips[0].requests[0].checkpoint.base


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


@dataclass(frozen=True)
class Failure:
    """Why a question has no answer. Never stored."""

    cause: str


@dataclass
class Work:
    answered: int = 0
    cached: int = 0
    clips_encoded: int = 0
    tokens_prefilled: int = 0
    model_loads: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass
class Outcome:
    """A job's result: an answer or a failure under each request's key."""

    replies: dict[str, Answer | Failure] = field(default_factory=dict)
    work: Work = field(default_factory=Work)
    code: set[Path] = field(default_factory=set)
    """For a model that only returns text: the user's files that it has run so far."""


def run_job(job: Job, placement: Placement) -> Outcome:
    """Runs in a replica, the only kind of process that imports the models and torch."""
    outcome: Outcome = resolve_name(job.base.runner)(job, placement)
    return outcome
