"""Loss and Yes/No accuracy on held-out clips."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import torch
from accelerate.utils import gather_object

from avconflict.models.projector_family import ProjectorFamily

from .examples import TrainingClip
from .features import Features
from .loss import answer_logits, summed_loss
from .schedule import as_recorded


@torch.no_grad()
def validate(family: ProjectorFamily, my_clips: Sequence[TrainingClip], features: Features) -> dict[str, float]:
    """Over the clips of all processes. An answer is right if greedy decoding would give exactly it."""
    scores = []
    for clip in my_clips:
        answers = answer_logits(family, [(as_recorded(clip), None)], features)
        for exchange, (logits, target) in zip(clip.exchanges, answers, strict=True):
            scores.append(("loss", summed_loss([(logits, target)]).item()))
            if exchange.is_yes_no:
                right = float(torch.equal(logits.argmax(-1), target))
                scores += [(name, right) for name in {"accuracy", f"accuracy/{exchange.task}".rstrip("/")}]
    by_name = defaultdict(list)
    for name, score in gather_object(scores):
        by_name[name].append(score)
    return {name: round(fmean(by_name[name]), 4) for name in sorted(by_name)}
