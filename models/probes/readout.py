"""Reads Yes or No from the logits at the position that predicts the answer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.reading import parse

from ..engine import NOT_FINITE
from ..family import Family
from .trace import Trace

MAX_LEAD_IN = 3


class Readout:
    def __init__(self, family: Family) -> None:
        self._family = family
        self.yes_ids, self.no_ids = family.answer_ids()
        if not self.yes_ids or not self.no_ids:
            raise InputError(
                "the tokenizer begins Yes and No with the same token, so the probes cannot tell them apart"
            )
        self.text, self.gap = family.token_text, family.gap

    def read(self, logits: Tensor) -> list[tuple[float, str | None]]:
        """For each row, its gap and how the suites would read its top token."""
        if not logits.sum().isfinite():
            raise InputError(NOT_FINITE.cause)
        return list(zip(self.gap(logits).tolist(), map(parse, map(self.text, logits.argmax(-1).tolist())), strict=True))

    def at_the_first_word(self, trace: Callable[[Sequence[Sequence[int]]], Trace], questions: list[list[int]]) -> Trace:
        """Traces the questions, with any markup that the model puts before its first word made part of them."""
        for _ in range(MAX_LEAD_IN):
            traced = trace(questions)
            tops = traced.logits.argmax(-1).tolist()
            longer = [[*ids, top] if self._leads_in(top) else ids for ids, top in zip(questions, tops, strict=True)]
            if longer == questions:
                return traced
            questions = longer
            del traced  # A long clip's activations may not fit twice.
        return trace(questions)

    def _leads_in(self, token: int) -> bool:
        return token not in self._family.end_tokens and not any(char.isalnum() for char in self.text(token))


def as_list(values: Tensor) -> list[Any]:
    return torch.round(values.cpu().double(), decimals=6).tolist()
