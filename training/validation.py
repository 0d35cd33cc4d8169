"""Holds clips out of training, and scores a model on them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random
from statistics import fmean

import torch
from accelerate.utils import gather_object

from avconflict.harness.data.reading import NO, YES

from .counterfactuals import Counterfactuals
from .examples import Sample, TrainingClip
from .recipe import Recipe
from .subject import Subject

FEW_CLIPS, MOST_LOST_TO_ONE = 16, 0.1
LEAST_KEPT = 1 / 3
"""Of the clips that the share leaves for training."""

Case = tuple[str, Sample]
"""A kind of counterfactual, or "" for a clip as it was recorded, and the sample."""


def split_off_validation(
    clips: Sequence[TrainingClip], share: float, seed: int
) -> tuple[list[TrainingClip], list[TrainingClip]]:
    """Training and validation clips. No clip that shares an origin with a validation clip is trained on.

    A drawn clip is held out with all that share one with it, since those are lost to training anyway.
    One that would take many others with it, as a clip with a common black picture would, is not held out.
    """
    random, wanted, sharing = Random(f"{seed}/validation"), math.ceil(share * len(clips)), defaultdict(set)
    for clip in clips:
        for origin in (clip.video, *clip.origins):
            sharing[origin].add(clip.video)
    most_each = max(FEW_CLIPS, MOST_LOST_TO_ONE * len(clips))
    most_in_all = (1 - LEAST_KEPT * (1 - share)) * len(clips)
    held_out, lost = dict[str, TrainingClip](), set[str]()
    by_video = {clip.video: clip for clip in clips}

    def hold_out(clip: TrainingClip) -> set[str]:
        """Returns its group, or nothing if too many would be lost."""
        parts = [sharing[origin] for origin in (clip.video, *clip.origins)]
        if max(map(len, parts)) > most_each:
            return set()
        group = set().union(*parts)
        if len(lost) + len(group - lost) > most_in_all:
            return set()
        held_out[clip.video] = clip
        lost.update(group)
        return group

    for drawn in [*random.sample(list(clips), wanted), *random.sample(list(clips), len(clips))]:
        if len(held_out) < wanted:
            for video in sorted(hold_out(drawn)):
                hold_out(by_video[video])
    return [clip for clip in clips if clip.video not in lost], list(held_out.values())


def validation_cases(clips: Sequence[TrainingClip], recipe: Recipe, counterfactuals: Counterfactuals) -> list[Case]:
    """The same at every step. `counterfactuals` must be of these clips, so that no trained sound is swapped in."""
    random = Random(f"{recipe.seed}/cases")
    return [case for clip in clips for case in counterfactuals.each_kind(clip, recipe, random)]


@torch.no_grad()
def validate(subject: Subject, my_cases: Sequence[Case]) -> dict[str, float]:
    """Over all processes. An answer is right if greedy decoding would give exactly it."""
    scores = []
    for kind, sample in my_cases:
        for exchange, (answer,) in zip(sample.exchanges, subject.scores([sample]), strict=True):
            scores.append(("loss", answer.loss.item()))
            if exchange.choices:
                names = {f"accuracy_{kind}"} if kind else {"accuracy", f"accuracy/{exchange.task}".rstrip("/")}
                names.add(exchange.answer if exchange.answer in (YES, NO) else "letter")
                scores += [(name, float(answer.is_greedy)) for name in names]
    by_name = defaultdict(list)
    for name, score in gather_object(scores):
        by_name[name].append(score)
    means = {name: fmean(own) for name, own in by_name.items()}
    if by_label := [means.pop(label) for label in (YES, NO, "letter") if label in means]:
        means["balanced_accuracy"] = fmean(by_label)
    return {name: round(means[name], 4) for name in sorted(means)}


def merit(metrics: Mapping[str, float]) -> tuple[float, float]:
    """Higher is better. Leaning to Yes or No cannot raise it."""
    return metrics.get("balanced_accuracy", 0), -metrics["loss"]
