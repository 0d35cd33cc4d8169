"""The loss on answer tokens, with each clip's questions packed on one prefix as in evaluation, and validation."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import torch
from accelerate.utils import gather_object
from torch import Tensor
from torch.nn.functional import cross_entropy

from avconflict.harness.data.prompting import Prompting
from avconflict.harness.media.perturbations import Inputs
from avconflict.models.packing import pack
from avconflict.models.projector_family import ProjectorFamily

from .examples import Exchange, TrainingClip
from .features import Features
from .schedule import Draw, as_recorded


def question_ids(family: ProjectorFamily, exchange: Exchange) -> list[int]:
    """Worded as the suites word it."""
    prompt = Prompting().prompt(exchange.question, yes_no=exchange.is_yes_no)
    return family.question_ids(prompt.text, Inputs(), exchange.history)


def answer_ids(family: ProjectorFamily, exchange: Exchange) -> list[int]:
    return [*family.tokenizer.encode(exchange.answer, add_special_tokens=False), family.end_tokens[0]]


def answer_logits(family: ProjectorFamily, draws: Sequence[Draw], features: Features) -> list[tuple[Tensor, Tensor]]:
    """For each question in turn, the logits that predict its answer, and the answer's ids."""
    clips, answers = [], []
    for sample, dropped in draws:
        sequences = []
        for exchange in sample.exchanges:
            answers.append(answer_ids(family, exchange))
            sequences.append(question_ids(family, exchange) + answers[-1][:-1])
        clips.append((family.prefix(features.of_sample(sample), Inputs(), dropped), sequences))
    packed = pack(family, clips, cache=False)
    rows = [row for end, answer in zip(packed.ends, answers, strict=True) for row in range(end - len(answer), end)]
    logits = family.logits(family.hidden_states(packed.tokens, packed.clips)[rows])
    targets = [torch.tensor(answer, device=logits.device) for answer in answers]
    return list(zip(logits.split([len(answer) for answer in answers]), targets, strict=True))


def summed_loss(answers: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """Each answer's mean loss per token, summed: a long caption weighs as much as a Yes."""
    return torch.stack([cross_entropy(logits, target) for logits, target in answers]).sum()


@torch.no_grad()
def validate(family: ProjectorFamily, my_clips: Sequence[TrainingClip], features: Features) -> dict[str, float]:
    """Loss and Yes/No accuracy over all processes. An answer is right if greedy decoding would give exactly it."""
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
