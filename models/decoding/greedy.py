"""The plain argmax, with an optional penalty on tokens that the answer already has."""

import torch
from torch import Tensor

from .step import Choice, Step


def penalize_repeats(logits: Tensor, seen: list[int], penalty: float) -> Tensor:
    penalized = logits.clone()
    penalized[seen] = torch.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
    return penalized


def choose(step: Step) -> Choice:
    penalty, seen = step.settings["repetition_penalty"], step.answer.tokens
    return Choice(lambda: penalize_repeats(step.logits, seen, penalty) if seen and penalty != 1 else step.logits)
