"""What a decoder is given at each step, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from avconflict.harness.model.decoders import PLAIN, Decoder
from avconflict.harness.model.jobs import Answer

from ..family import Family
from ..tokens import Modality, Tokens
from .formulas import entropy, plausible
from .passes import MaskedPass, Pass, Passes


@dataclass(frozen=True)
class Query:
    ids: list[int]
    max_new_tokens: int
    decoder: Decoder = PLAIN
    reworded: Callable[[str], list[int]] | None = None
    """The ids of a template, with the whole question in place of `{}`. They follow `bare`, if it is given."""
    noised: Callable[[frozenset[Modality], int], Tokens] | None = None
    """The prefix with noise on these senses, drawn for this question and a seed. Equal calls give the same object."""
    guesses: Sequence[int] = ()
    """Likely first tokens. Running them along with the question spares most short answers a step."""
    options: int = 0
    """How many letters to give the probabilities of. With none, that of Yes is given."""
    bare: Callable[[], Tokens] | None = None
    """The prefix without the text before the clip, if it has some."""


@dataclass
class Step:
    family: Family
    passes: Passes
    query: Query
    answer: Answer
    """So far."""
    clean: Pass
    logits: Tensor
    memory: dict[Any, Any]
    """Lasts for the whole batch, and is shared by its decoders."""
    needs_scores: bool
    """The combined logits are wanted even where they cannot change the token."""

    @property
    def settings(self) -> dict[str, Any]:
        return self.query.decoder.settings

    def is_settled(self) -> bool:
        """No extra pass is needed: there is no sense, the entropy gate skips the step, or one token is plausible."""
        if not self.clean.prefix.senses:
            return True
        if entropy(self.logits) < self.settings.get("tau", 0):
            self.answer.decoding["gated"] += 1
            return True
        return not self.needs_scores and int(self._plausible().sum()) == 1

    def cut(self, combined: Tensor) -> Tensor:
        return combined.where(self._plausible(), -torch.inf)

    def _plausible(self) -> Tensor:
        return plausible(self.logits, self.settings.get("beta", 0))


@dataclass(frozen=True)
class Choice:
    """The logits to take the best token of, as a function of those of some further passes."""

    combine: Callable[..., Tensor]
    branches: Sequence[Pass | MaskedPass] = ()
