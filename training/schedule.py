"""What each step trains on. It depends on the seed and the step alone, so a run can resume or be split at will."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from random import Random

from avconflict.models.tokens import Modality

from .counterfactuals import Counterfactuals
from .examples import Sample, TrainingClip
from .recipe import Recipe


def choose_dropped(p_mask: float, random: Random) -> Modality | None:
    """AMD: with probability `p_mask`, either modality but never both."""
    return random.choice([Modality.VIDEO, Modality.AUDIO]) if random.random() < p_mask else None


class Schedule:
    def __init__(
        self, clips: Sequence[TrainingClip], recipe: Recipe, counterfactuals: Counterfactuals, *, dropout: bool = False
    ) -> None:
        self._clips, self._recipe, self._counterfactuals = clips, recipe, counterfactuals
        self._p_mask = recipe.p_mask if dropout else 0
        self.steps = recipe.steps or math.ceil(recipe.epochs * len(clips) / recipe.batch_size)

    def batch(self, step: int) -> list[Sample]:
        size = self._recipe.batch_size
        return [self._draw(index) for index in range(step * size, (step + 1) * size)]

    def _draw(self, index: int) -> Sample:
        epoch, place = divmod(index, len(self._clips))
        clip = self._clips[_order(len(self._clips), self._recipe.seed, epoch)[place]]
        random = Random(f"{self._recipe.seed}/sample/{index}")
        sample = self._counterfactuals.draw(clip, self._recipe, random)
        # A clip that lacks a sense would be left with none.
        return replace(sample, dropped=choose_dropped(self._p_mask, random)) if clip.has_both else sample


@lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    return Random(f"{seed}/epoch/{epoch}").sample(range(count), count)
