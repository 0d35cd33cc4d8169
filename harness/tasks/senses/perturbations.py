"""The built-in perturbations, besides mute and blank."""

import zlib
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ...base.errors import InputError, NotApplicable
from ...base.files import digest
from ...data.datasets import Dataset
from ...data.senses import SENSES, Sense
from ...media.check import CheckedClip
from ...media.clip_files import ClipFiles
from ...media.perturbations import Inspect, Perturbation

if TYPE_CHECKING:
    from ...media.clip import Clip

Seed = Annotated[int, Field(ge=0)]


class Withhold(Perturbation):
    """The model gets no tokens for it. With both withheld, all clips are one, so each wording is asked once."""

    sense: Literal["sound", "picture", "both"] = "sound"

    def rearranged(
        self, clips: Mapping[str, ClipFiles], dataset: Dataset | None, inspect: Inspect
    ) -> Mapping[str, ClipFiles]:
        gone = dict.fromkeys(SENSES if self.sense == "both" else [self.sense])
        return {video: ClipFiles(**vars(files) | gone) for video, files in clips.items()}


class Swap(Perturbation):
    """Another clip's sound, or picture. The choice does not depend on which other clips are being asked about."""

    sense: Sense = "sound"
    seed: Seed = 0

    def rearranged(
        self, clips: Mapping[str, ClipFiles], dataset: Dataset | None, inspect: Inspect
    ) -> Mapping[str, ClipFiles]:
        if dataset is None:
            raise InputError("swap takes another clip of a data set; for one clip, name the other with --sound")
        ring = sorted((digest(self.seed, video), video) for video in {own.video for own in dataset.questions})
        donors = {video: self._donors(video, ring, dataset) for video in clips if getattr(clips[video], self.sense)}
        swapped, own = dict(clips), inspect(clips.values())
        while donors:
            offers = {video: next(others, None) for video, others in donors.items()}
            if lone := [video for video, offer in offers.items() if offer is None]:
                raise NotApplicable(f"{dataset.name} has no clip whose {self.sense} is unlike that of {lone[0]}")
            found = inspect(list(filter(None, offers.values())))
            for video, offer in offers.items():
                if offer and self._is_unlike(own[clips[video]], found[offer]):
                    swapped[video] = replace(clips[video], **{self.sense: getattr(offer, self.sense)})
                    del donors[video]
        return swapped

    def _donors(self, video: str, ring: Sequence[tuple[str, str]], dataset: Dataset) -> Iterator[ClipFiles]:
        """What is swapped in must match neither of the clip's senses, as far as the questions and sources tell."""
        known, start = dataset.known, bisect(ring, (digest(self.seed, video), video))
        present = set().union(*(known.held(video, sense) for sense in SENSES))
        # With few classes, what replaces the sound may have to be of the picture's.
        for avoided in (present, known.held(video, self.sense)):
            for _, other in (ring[index % len(ring)] for index in range(start, start + len(ring))):
                is_twin = dataset.twins.get(other, other) == dataset.twins.get(video, video)
                if not is_twin and avoided.isdisjoint(known.held(other, self.sense)):
                    yield dataset.clip_files(other)

    def _is_unlike(self, own: CheckedClip | str, offer: CheckedClip | str) -> bool:
        if isinstance(own, str) or isinstance(offer, str) or not getattr(offer, self.sense):
            return False
        return all(not getattr(own, sense) or getattr(own, sense) != getattr(offer, sense) for sense in SENSES)


class Shift(Perturbation):
    """The sound comes so much later, or earlier. It keeps its length, so its end is lost."""

    seconds: Annotated[float, Field(ge=-3600, le=3600)] = 1.0

    def sound(self, clip: "Clip") -> NDArray[np.int16]:
        sound, delay = clip.sound(), round(self.seconds * clip.sample_rate)
        padded = np.pad(sound, (max(delay, 0), max(-delay, 0)))
        return padded[: len(sound)] if delay >= 0 else padded[-len(sound) :]


class Noise(Perturbation):
    """White noise, `snr` decibels below the sound's mean power."""

    snr: Annotated[float, Field(ge=-100, le=100)] = 0.0
    seed: Seed = 0

    def sound(self, clip: "Clip") -> NDArray[np.int16]:
        sound = clip.sound()
        loudness = np.sqrt(np.square(sound, dtype=float).mean() / 10 ** (self.snr / 10))
        # In place, since each copy of an hour takes half a gigabyte.
        mixed = np.random.default_rng([self.seed, zlib.crc32(sound.tobytes())]).standard_normal(len(sound))
        mixed *= loudness
        mixed += sound
        # Turned down if need be, since clipping would change the ratio.
        mixed /= max(1, mixed.max() / 32767, -mixed.min() / 32767)
        quieter: NDArray[np.int16] = np.rint(mixed, out=mixed).astype(np.int16)
        return quieter


class Freeze(Perturbation):
    """The middle frame throughout."""

    def frames(self, clip: "Clip", indices: Sequence[int]) -> NDArray[np.uint8]:
        return clip.even_frames(1).repeat(len(indices), axis=0)
