"""Modality-adaptive decoding (arXiv 2601.21181): the model says which senses it needs, and that sets the mix."""

from torch import Tensor

from ..tokens import Modality
from .formulas import modality_adaptive
from .passes import Pass
from .step import Choice, Step

# The wording is part of the method.
MODALITY_QUESTION = "Question: {}\nTo answer this question, which modality is needed (audio, video, or both): "
LEFT_OUT = (Modality.AUDIO,), (Modality.VIDEO,), (Modality.AUDIO, Modality.VIDEO)


def choose(step: Step) -> Choice:
    prefix, memory = step.clean.prefix, step.memory
    if prefix not in memory:
        memory[prefix] = [prefix.without(modalities) for modalities in LEFT_OUT]
    branches = [Pass(reduced, step.clean.ids) for reduced in memory[prefix]]
    question = "mad", prefix, tuple(step.query.ids)
    if not step.answer.tokens:
        assert step.query.reworded is not None
        bare = step.query.bare() if step.query.bare else prefix
        branches.append(Pass(bare, tuple(step.query.reworded(MODALITY_QUESTION))))

    def combine(video: Tensor, audio: Tensor, text: Tensor, asked: Tensor | None = None) -> Tensor:
        if asked is not None:
            words = [
                step.family.tokenizer.encode(word, add_special_tokens=False)[0] for word in ("audio", "video", "both")
            ]
            memory[question] = asked[words].softmax(0)
        return modality_adaptive(step.logits, video, audio, text, memory[question], step.settings["gamma"])

    return Choice(combine, branches)
