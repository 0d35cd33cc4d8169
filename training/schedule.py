"""What each step trains on. It depends on the seed and the step alone, so a run can resume or be split at will."""

import math
from collections.abc import Sequence
from functools import lru_cache
from random import Random

from avconflict.models.tokens import Modality

from .examples import Sample, TrainingClip
from .recipe import Recipe
from .swapping import Swapper

Draw = tuple[Sample, Modality | None]
"""A sample, and the modality that it loses."""


def as_recorded(clip: TrainingClip) -> Sample:
    return Sample(clip, clip, clip.exchanges)


def choose_dropped(p_mask: float, random: Random) -> Modality | None:
    """AMD: with probability `p_mask`, either modality but never both."""
    return random.choice([Modality.VIDEO, Modality.AUDIO]) if random.random() < p_mask else None


class Schedule:
    def __init__(self, clips: Sequence[TrainingClip], recipe: Recipe, *, dropout: bool) -> None:
        self._clips, self._recipe = clips, recipe
        self._p_mask = recipe.p_mask if dropout else 0
        self._swapper = Swapper(clips, recipe.swap_rate) if recipe.swap_rate else None
        self.steps = recipe.steps or math.ceil(recipe.epochs * len(clips) / recipe.batch_size)

    def batch(self, step: int) -> list[Draw]:
        size = self._recipe.batch_size
        return [self._draw(index) for index in range(step * size, (step + 1) * size)]

    def _draw(self, index: int) -> Draw:
        epoch, place = divmod(index, len(self._clips))
        clip = self._clips[_order(len(self._clips), self._recipe.seed, epoch)[place]]
        random = Random(f"{self._recipe.seed}/sample/{index}")
        sample = self._swapper.sample(clip, random) if self._swapper else as_recorded(clip)
        return sample, choose_dropped(self._p_mask, random)


@lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    return Random(f"{seed}/epoch/{epoch}").sample(range(count), count)


def split_off_validation(
    clips: Sequence[TrainingClip], share: float, seed: int
) -> tuple[list[TrainingClip], list[TrainingClip]]:
    """Training and validation clips. A clip that shares an origin with a validation clip is in neither."""
    held_out = Random(f"{seed}/validation").sample(list(clips), math.ceil(share * len(clips)))
    origins = {origin for clip in held_out for origin in (clip.video, *clip.origins)}
    return [clip for clip in clips if origins.isdisjoint((clip.video, *clip.origins))], held_out
