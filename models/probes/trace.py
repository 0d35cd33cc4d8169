"""One clean pass over a clip and its questions, kept so that edited passes can resume from any layer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from ..attention import ClipAttention
from ..family import Family
from ..hooks import Site, hooked
from ..packing import TOKENS_PER_BATCH, batched, pack
from ..tokens import Tokens, join

Change = Callable[[Tensor, slice], Tensor]
"""From an activation, [rows, width], and which rows of the clean pass those are, to its replacement."""
Summary = Callable[["Trace", Tensor], Tensor]
"""From a pass under way and an activation, [rows, width], to the little that is needed of it."""


@dataclass(frozen=True)
class Edit:
    changes: dict[Site, Change]
    text_only: bool = False
    """It applies only to the positions after the media, so the prefix need not run again."""

    @property
    def first_layer(self) -> int:
        return min(layer for _, layer in self.changes)


class Trace:
    def __init__(
        self,
        family: Family,
        prefix: Tokens,
        questions: Sequence[Sequence[int]],
        keep: Iterable[Site],
        summary: Summary | None = None,
    ) -> None:
        """`keep` names the activations to record. An edit can start at a layer whose whole input is among them."""
        self.family, self.prefix, self.questions, self._summary = family, prefix, questions, summary
        packed = pack(family, [(prefix, questions)], cache=True)
        self.tokens, self._attention = packed.tokens, packed.clips[0]
        self.answer_rows = [end - 1 for end in packed.ends]
        self.states: dict[Site, Tensor] = {}
        """Each [rows, width], or else its summary."""
        sites = set(keep)
        sites |= {("input", _resumable(family, layer)) for kind, layer in sites if kind == "input"}
        # The last layer's output is wanted at every position only if it is recorded.
        read = None if ("output", len(family.layers) - 1) in sites else self.answer_rows
        with ExitStack() as hooks:
            for site in sites:
                hooks.enter_context(hooked(family.layers, site, partial(self._record, site)))
            states = family.hidden_states(self.tokens, packed.clips, read)
        self.logits = family.logits(states if read else states[self.answer_rows])
        """[questions, vocabulary], at the position that predicts the answer."""

    def replay(self, edits: Sequence[Edit]) -> Iterator[Tensor]:
        """The logits under each edit in turn. Neighbours that start at one layer run side by side in one row."""
        for (first, text_only), group in groupby(edits, lambda edit: (edit.first_layer, edit.text_only)):
            rows = slice(len(self.prefix) if text_only else 0, len(self.tokens))
            limit = TOKENS_PER_BATCH[self.family.device.type]
            for batch in batched(group, lambda edit: len(self.tokens) - edit.text_only * len(self.prefix), limit):
                yield from self._replay(batch, _resumable(self.family, first), rows)

    def _replay(self, edits: Sequence[Edit], first: int, rows: slice) -> Sequence[Tensor]:
        family, width = self.family, rows.stop - rows.start
        offsets = range(0, width * len(edits), width)

        def apply(site: Site, activation: Tensor) -> Tensor:
            copies = zip(edits, activation[0].split(width), strict=True)
            changed = [edit.changes[site](own, rows) if site in edit.changes else own for edit, own in copies]
            return torch.cat(changed)[None]

        with ExitStack() as hooks:
            hooks.enter_context(_skipping_to(family, first))
            resumed = self.states["input", first][rows].repeat(len(edits), 1)[None]
            hooks.enter_context(hooked(family.layers, ("input", first), lambda _: resumed))
            for site in {site for edit in edits for site in edit.changes}:
                hooks.enter_context(hooked(family.layers, site, partial(apply, site)))
            lengths, blocks = list(map(len, self.questions)), family.blocks(self.prefix)
            attention = ClipAttention(len(self.prefix), lengths, cache=False, blocks=blocks)
            attention.resume(self._attention, rows.start)
            read = [offset + row - rows.start for offset in offsets for row in self.answer_rows]
            states = family.hidden_states(join([self.tokens[rows]] * len(edits)), [attention] * len(edits), read)
        return family.logits(states).split(len(self.questions))

    def _record(self, site: Site, activation: Tensor) -> Tensor | None:
        if torch.is_grad_enabled():
            # The graph starts at the first recorded site, so the layers below it keep nothing.
            self.states[site] = (activation if activation.requires_grad else activation.detach().requires_grad_())[0]
            return self.states[site][None]
        # A copy, since some models add to the residual stream in place.
        self.states[site] = (self._summary(self, activation[0]) if self._summary else activation[0]).clone()
        return None


class _Skipped(nn.Module):
    def forward(self, hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
        return hidden_states


@contextmanager
def _skipping_to(family: Family, first: int) -> Iterator[None]:
    skipped = list(family.layers[:first])
    try:
        for index in range(first):
            family.layers[index] = _Skipped()
        yield
    finally:
        for index, layer in enumerate(skipped):
            family.layers[index] = layer


def _resumable(family: Family, layer: int) -> int:
    """A layer that lends its keys and values to later ones, as in Gemma, cannot be skipped."""
    lenders = (i for i, own in enumerate(family.layers) if getattr(own.self_attn, "store_full_length_kv", False))
    return min(layer, next(lenders, layer))
