"""Changed clips whose answers are known: a swapped sound, nothing heard in silence, and nothing seen in the dark."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from avconflict.harness.data.prompting import Prompting
from avconflict.harness.data.reading import NO
from avconflict.harness.data.senses import OTHER, SENSES, Sense

from .examples import Sample, TrainingClip, as_recorded
from .recipe import Recipe
from .swapping import can_swap, swapper_for

RATES: dict[Sense, str] = {"sound": "mute_rate", "picture": "blank_rate"}
SAMPLES = {"swap_rate": "swapped", "mute_rate": "silent", "blank_rate": "black"}
"""What each rate's samples are called."""


def impossible_rates(clips: Sequence[TrainingClip], *, hears: bool = True) -> dict[str, str]:
    """For each rate that must be 0, why."""
    causes = {
        rate: f"no Yes/No question asks what the {sense} holds"
        for sense, rate in RATES.items()
        if not any(emptied(as_recorded(clip), sense) for clip in clips)
    }
    if not hears:
        causes |= dict.fromkeys(("swap_rate", "mute_rate"), "the model cannot hear")
    elif not can_swap(clips):
        causes["swap_rate"] = "no other clip's sound would change a known answer"
    return causes


class Counterfactuals:
    def __init__(self, clips: Sequence[TrainingClip], prompting: Prompting, *, hears: bool = True) -> None:
        self._swapper = swapper_for(clips, prompting) if hears else None

    def draw(self, clip: TrainingClip, recipe: Recipe, random: Random) -> Sample:
        swapper = self._swapper if recipe.swap_rate else None
        sample = swapper.sample(clip, recipe.swap_rate, random) if swapper else as_recorded(clip)
        if not recipe.mute_rate and not recipe.blank_rate:
            return sample
        weights = [recipe.mute_rate, recipe.blank_rate, 1 - recipe.mute_rate - recipe.blank_rate]
        (sense,) = random.choices([*SENSES, None], weights)
        return (sense and emptied(sample, sense)) or sample

    def each_kind(self, clip: TrainingClip, recipe: Recipe, random: Random) -> Iterator[tuple[str, Sample]]:
        """One sample of each kind that the recipe trains on, for validation. An emptied one asks only what changes."""
        yield "", as_recorded(clip)
        if recipe.swap_rate and self._swapper and (sample := self._swapper.sample(clip, 1, random)).sound is not clip:
            yield "swap", sample
        for sense, rate in RATES.items():
            if getattr(recipe, rate) and (changed := emptied(as_recorded(clip), sense)):
                claims = tuple(own for own in changed.exchanges if own.sense == sense)
                yield rate.removesuffix("_rate"), replace(changed, exchanges=claims)


def emptied(sample: Sample, sense: Sense) -> Sample | None:
    """Every claim about that sense is false. Questions on the other stay, or the lesson would be to say No to all."""
    claims = [own.answered(NO) for own in sample.exchanges if own.claims(sense)]
    if not claims or not getattr(getattr(sample, sense).files, sense):
        return None
    kept = [own for own in sample.exchanges if own.sense == OTHER[sense]]
    return replace(sample, exchanges=(*claims, *kept), emptied=sense)
