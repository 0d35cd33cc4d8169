"""The model in training: from samples to the logits of their answers, laid out as evaluation lays them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from avconflict.harness.base.errors import InputError
from avconflict.harness.media.perturbations import Inputs
from avconflict.models.family import Family
from avconflict.models.packing import pack
from avconflict.models.segments import PREFIX
from avconflict.models.tokens import Tokens

from .examples import Exchange, Sample
from .features import Features


@dataclass(frozen=True)
class Scored:
    """One answer, with its end token."""

    logits: Tensor
    ids: Tensor

    @property
    def log_probability(self) -> Tensor:
        return -cross_entropy(self.logits, self.ids, reduction="sum")

    @property
    def loss(self) -> Tensor:
        """The mean per token, so that a long caption weighs as much as a Yes."""
        return cross_entropy(self.logits, self.ids)

    @property
    def is_greedy(self) -> bool:
        return torch.equal(self.logits.argmax(-1), self.ids)


@dataclass
class _Tree:
    """A prefix, the questions that continue it, and the answers that continue each question."""

    prefix: Tokens
    segments: list[list[int]] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    answers: list[list[list[int]]] = field(default_factory=list)

    def add(self, question: list[int], answers: list[list[int]]) -> None:
        """An answer's last token predicts nothing, and is left out."""
        self.parents += [PREFIX, *[len(self.segments) + 1] * len(answers)]
        self.segments += [question, *(ids[:-1] for ids in answers)]
        self.answers.append(answers)


@dataclass(frozen=True)
class Subject:
    family: Family
    features: Features
    inputs: Inputs

    def prefix(self, sample: Sample) -> Tokens:
        return self.family.prefix(self.features.of_sample(sample), self.inputs)

    def question_ids(self, exchange: Exchange, prefix: Tokens) -> list[int]:
        turns = [*(text for pair in exchange.history for text in pair), exchange.question]
        ids = self.family.conversation_ids(turns, self.inputs, prefix.senses)
        self.features.model.refuse_overlong(prefix, ids)
        return ids

    def answer_ids(self, answer: str) -> list[int]:
        return [*self.family.reply_ids(answer), self.family.end_tokens[0]]

    def scores(self, samples: Sequence[Sample], *, with_wrong: bool = False) -> list[list[Scored]]:
        """For each question in turn its right answer and, if wanted, its wrong ones.

        A clip's questions share one prefix, and a question's answers share the question.
        """
        trees = [tree for sample in samples for tree in self._trees(sample, with_wrong)]
        clips, parents = [(tree.prefix, tree.segments) for tree in trees], [tree.parents for tree in trees]
        packed = pack(self.family, clips, cache=False, parents=parents)
        answers, ends, rows = [own for tree in trees for own in tree.answers], iter(packed.ends), list[int]()
        for own in answers:
            last_of_question = next(ends) - 1
            for ids, end in zip(own, ends, strict=False):
                rows += [last_of_question, *range(end - len(ids) + 1, end)]
        logits = self.family.logits(self.family.hidden_states(packed.tokens, packed.clips)[rows])
        parts = iter(logits.split([len(ids) for own in answers for ids in own]))
        return [[Scored(next(parts), torch.tensor(ids, device=logits.device)) for ids in own] for own in answers]

    def _trees(self, sample: Sample, with_wrong: bool) -> Iterator[_Tree]:
        """One, unless questions put text before the clip."""
        bare = self.prefix(sample)
        for before, exchanges in groupby(sample.exchanges, lambda exchange: exchange.before):
            tree = _Tree(self.family.prefaced(bare, before, self.inputs) if before else bare)
            for own in exchanges:
                texts = [own.answer, *(choice for choice in own.choices if with_wrong and choice != own.answer)]
                try:
                    tree.add(self.question_ids(own, tree.prefix), list(map(self.answer_ids, texts)))
                except InputError as error:
                    raise InputError(f"{sample.picture.files}: {error}") from None
            yield tree
