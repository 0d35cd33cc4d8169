"""Attention for many clips and their questions packed into one row, with no padding.

A clip's prefix attends to itself, and each of its questions to that prefix and to itself. Everything
else in a transformer works token by token, so the stock layers run on the packed row unchanged.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from avconflict.harness.errors import InputError

IMPLEMENTATION = "avconflict_packed"
PREFIX = -1
UNSUPPORTED = {"softcap": "soft-capped attention", "s_aux": "attention sinks", "position_bias": "attention biases"}


@dataclass(frozen=True)
class Blocks:
    """Stretches of a prefix, such as frames, whose tokens also see later ones in the same stretch."""

    members: Tensor
    """[prefix length] of bool. Each unbroken run is a block."""
    windowed: bool
    """They count only in sliding layers and within the window, rather than everywhere."""

    def widen(self, visible: Tensor, window: int | None) -> Tensor:
        run = (~self.members).cumsum(0)
        together = (run[:, None] == run) & self.members[:, None] & self.members
        if not self.windowed:
            return visible | together
        return visible | together.triu() if window else visible


class ClipAttention:
    """One clip's part of the row, and its keys and values from earlier steps."""

    def __init__(
        self, prefix_length: int, question_lengths: Sequence[int], *, cache: bool, blocks: Blocks | None = None
    ) -> None:
        self._blocks = blocks
        self._keeps_past = cache
        self._past: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._lengths = dict.fromkeys(range(len(question_lengths)), prefix_length)
        self._owner = torch.full((prefix_length,), PREFIX)
        self._place = torch.arange(prefix_length)
        self.advance(dict(enumerate(question_lengths)))
        self._new_prefix = prefix_length

    def advance(self, new_tokens: dict[int, int]) -> None:
        """Announces the next step: how many tokens each question that is still running adds."""
        owners = [question for question, count in new_tokens.items() for _ in range(count)]
        places = [self._lengths[question] + i for question, count in new_tokens.items() for i in range(count)]
        for question, count in new_tokens.items():
            self._lengths[question] += count
        self._owner = torch.cat([self._owner, torch.tensor(owners, dtype=torch.long)])
        self._place = torch.cat([self._place, torch.tensor(places, dtype=torch.long)])
        self._new_prefix, self._new_questions = 0, len(owners)
        self._masks: dict[tuple[int | None, int, torch.device], Tensor] = {}
        self._prefix_masks: dict[tuple[int | None, torch.device], Tensor] = {}

    @property
    def width(self) -> int:
        """Tokens in this step."""
        return self._new_prefix + self._new_questions

    @property
    def is_question(self) -> Tensor:
        """For each token in this step."""
        return torch.arange(self.width) >= self._new_prefix

    def again(self, *, with_prefix: bool) -> "ClipAttention":
        """For running the first step again, any number of times: whole, or the questions alone on the stored prefix."""
        repeat = copy(self)
        repeat._keeps_past, repeat._past = False, {}
        if not with_prefix:
            prefix, repeat._new_prefix = self._new_prefix, 0
            repeat._past = {layer: (k[:, :, :prefix], v[:, :, :prefix]) for layer, (k, v) in self._past.items()}
        return repeat

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> list[Tensor]:
        if layer in self._past:
            old_key, old_value = self._past[layer]
            key, value = torch.cat([old_key, key], dim=2), torch.cat([old_value, value], dim=2)
        if self._keeps_past:
            self._past[layer] = key, value
        prefix = self._new_prefix
        questions = self._attend_questions(query[:, :, prefix:], key, value, scale, window)
        if not prefix:
            return [questions]
        query, key, value = query[:, :, :prefix], key[:, :, :prefix], value[:, :, :prefix]
        mask = self._prefix_mask(window, key.device)
        causal = mask is None
        return [
            scaled_dot_product_attention(query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=True),
            questions,
        ]

    def _prefix_mask(self, window: int | None, device: torch.device) -> Tensor | None:
        """None where the prefix is plainly causal."""
        prefix = self._new_prefix
        if self._blocks is None and not (window and window < prefix):
            return None
        if (window, device) not in self._prefix_masks:
            visible = self._visible(slice(prefix), slice(prefix), window)
            if self._blocks:
                visible = self._blocks.widen(visible, window)
            self._prefix_masks[window, device] = visible.to(device)
        return self._prefix_masks[window, device]

    def _attend_questions(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        # Heads that share keys become extra query rows: fused kernels take a mask or grouped heads, not both.
        _, heads, length, _ = query.shape
        group = heads // key.shape[1]
        if (window, group, key.device) not in self._masks:
            visible = self._visible(slice(-length, None), slice(None), window)
            self._masks[window, group, key.device] = visible.repeat(group, 1).to(key.device)
        rows = query.reshape(1, key.shape[1], group * length, -1)
        output = scaled_dot_product_attention(rows, key, value, self._masks[window, group, key.device], scale=scale)
        return output.reshape(1, heads, length, -1)

    def _visible(self, queries: slice, keys: slice, window: int | None) -> Tensor:
        distance = self._place[queries, None] - self._place[keys]
        related = (self._owner[keys] == PREFIX) | (self._owner[queries, None] == self._owner[keys])
        visible = related & (distance >= 0)
        return visible & (distance < window) if window else visible


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    clips: Sequence[ClipAttention],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    unsupported = [feature for option, feature in UNSUPPORTED.items() if options.get(option) is not None]
    if attention_mask is not None or not getattr(module, "is_causal", True):
        unsupported.append("attention that is not causal")
    if unsupported:
        raise InputError(f"{type(module).__name__} uses {unsupported[0]}, which is not supported")
    widths = [clip.width for clip in clips]
    parts = zip(clips, *(states.split(widths, dim=2) for states in (query, key, value)), strict=True)
    outputs = [output for clip, q, k, v in parts for output in clip.attend(module, q, k, v, scaling, sliding_window)]
    return torch.cat([output.transpose(1, 2) for output in outputs], dim=1), None


AttentionInterface.register(IMPLEMENTATION, packed_attention)
