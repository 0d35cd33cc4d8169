"""Changes to a clip that keep its questions, and the settings by which a clip reaches a model."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..base.named import Named
from ..base.options import BUDGET, MAX_FRAMES, Options
from .clip_files import ClipFiles

if TYPE_CHECKING:
    from .check import CheckedClip
    from .clip import Clip

Inspect = Callable[[Collection[ClipFiles]], Mapping[ClipFiles, "CheckedClip | str"]]
"""What each clip holds, or why it cannot be read."""


class Cut(NamedTuple):
    """The most seconds of each sense that are given, from its start."""

    picture: float = math.inf
    sound: float = math.inf

    @staticmethod
    def of(settings: "Inputs | Options") -> "Cut":
        both = settings.max_seconds or math.inf
        return Cut(both, min(both, settings.max_sound_seconds or both))


UNCUT = Cut()


class Perturbation(Named):
    """Override `sound`, `frames` or both. What they return may depend only on that sense and on the settings."""

    group = "perturbations"

    def sound(self, clip: "Clip") -> NDArray[np.int16]:
        return clip.sound()

    def frames(self, clip: "Clip", indices: Sequence[int]) -> NDArray[np.uint8]:
        return clip.frames(indices)

    def rearranged(self, clips: Mapping[str, ClipFiles], dataset: Any, inspect: Inspect) -> Mapping[str, ClipFiles]:
        """For one that changes which files give each clip's senses. `dataset` is None for a lone clip."""
        return clips

    def changes(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Perturbation, method)

    def applied_to(self, inputs: "Inputs") -> "Inputs":
        return replace(inputs, perturb=self) if self.changes("sound") or self.changes("frames") else inputs


class Mute(Perturbation):
    """The same input as --av-mute gives, so that the two share their stored answers."""

    def applied_to(self, inputs: "Inputs") -> "Inputs":
        return replace(inputs, mute=True)


class Blank(Perturbation):
    def applied_to(self, inputs: "Inputs") -> "Inputs":
        return replace(inputs, blank=True)


@dataclass(frozen=True)
class Inputs:
    """Part of every answer's key. None means the model's own default."""

    system_prompt: str | None = None
    frames: int | None = None
    reader: str = Options.reader
    mute: bool = False
    blank: bool = False
    perturb: Perturbation | None = None
    fps: float | None = None
    max_frames: int | None = None
    max_pixels: int | None = None
    max_seconds: float | None = None
    max_sound_seconds: float | None = None
    makers_inputs: bool = False

    @staticmethod
    def of(options: Options) -> "Inputs":
        names = ("system_prompt", "frames", "reader", "mute", "blank", *BUDGET)
        return Inputs(**{name: getattr(options, name) for name in names})

    @property
    def budget(self) -> dict[str, Any]:
        """Those of the settings for how much of a clip is given, and in what form, that are set."""
        return {name: value for name in BUDGET if (value := getattr(self, name))}

    def frame_count(self, usual: int, frames: int = 0, seconds: float = 0) -> int:
        """For a model that takes `usual` frames from any clip. Only a frame rate needs the clip's length."""
        if self.fps:
            usual = min(max(int(seconds * self.fps + 1e-6), 1), frames, MAX_FRAMES)
        return self.frames or min(usual, self.max_frames or usual)

    def provenance(
        self, names: Sequence[str] = ("system_prompt", "frames", "reader", "mute", "blank")
    ) -> dict[str, Any]:
        """A further setting enters only when it is set, so that stored answers stay valid."""
        perturb = {"perturb": self.perturb.provenance} if self.perturb else {}
        return {name: getattr(self, name) for name in names} | perturb | self.budget
