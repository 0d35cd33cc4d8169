"""Decides what every clip shows and plays, without rendering anything."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

CLASSES = ("dog", "car", "bell", "bird", "rain", "clock")
CLIP_SECONDS = 4


@dataclass(frozen=True)
class Picture:
    kind: str
    seed: tuple[int, ...]
    direction: Literal["left", "right"]


@dataclass(frozen=True)
class Sound:
    kind: str
    seed: tuple[int, ...]


@dataclass(frozen=True)
class Clip:
    video_id: str
    picture: Picture
    sound: Sound
    foil: str
    """The class that is not in the picture but is asked about; a conflicting clip plays its sound."""
    twin_id: str | None

    @property
    def audio_swapped(self) -> bool:
        return self.sound.kind != self.picture.kind


def plan_clips(*, scenes_per_class: int, seed: int, conflicts: bool) -> list[Clip]:
    """Return the clips in the order of their ids, which is random."""
    if scenes_per_class < 1:
        raise ValueError(f"scenes_per_class must be at least 1, not {scenes_per_class}")
    rng = np.random.default_rng(seed)
    pairs = _classes_with_foils(scenes_per_class)
    numbers = rng.choice(100_000, size=(len(pairs), 2), replace=False)
    clips = []
    for scene, (kind, foil) in enumerate(pairs):
        agreeing_id, conflicting_id = (f"{number:05d}" for number in numbers[scene])
        picture = Picture(kind, (seed, scene, 1), "left" if rng.random() < 0.5 else "right")
        twin_id = conflicting_id if conflicts else None
        clips.append(Clip(agreeing_id, picture, Sound(kind, (seed, scene, 2)), foil, twin_id))
        if conflicts:
            clips.append(Clip(conflicting_id, picture, Sound(foil, (seed, scene, 3)), foil, agreeing_id))
    return sorted(clips, key=lambda clip: clip.video_id)


def _classes_with_foils(rounds: int) -> list[tuple[str, str]]:
    # Each round rotates the classes, so every class is a foil exactly as often as it is pictured.
    count = len(CLASSES)
    shifts = [1 + turn % (count - 1) for turn in range(rounds)]
    return [(kind, CLASSES[(index + shift) % count]) for shift in shifts for index, kind in enumerate(CLASSES)]
