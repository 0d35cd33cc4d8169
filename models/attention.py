"""Attention for many clips and their questions packed into one row, with no padding.

A clip's prefix attends to itself, and each of its questions to that prefix and to itself. Everything
else in a transformer works token by token, so the stock layers run on the packed row unchanged.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, Protocol, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from avconflict.harness.base.errors import InputError

from .kernels.tiles import suits_tiles, tiled_attention
from .segments import PREFIX, Segments, within
from .transfer import to_device

IMPLEMENTATION = "avconflict_packed"
FLASH_HEAD_SIZE = 256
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


class Attending(Protocol):
    """A stretch of the row that attends by itself."""

    @property
    def width(self) -> int: ...

    @property
    def is_question(self) -> Tensor: ...

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor: ...


class ClipAttention:
    """One clip's part of the row, and its keys and values from earlier steps."""

    def __init__(
        self,
        prefix_length: int,
        question_lengths: Sequence[int],
        *,
        cache: bool,
        blocks: Blocks | None = None,
        parents: Sequence[int] | None = None,
    ) -> None:
        """Each question continues the prefix, unless `parents` names an earlier one. They count from 1."""
        self._blocks, self._keeps_past, self._prefix_length = blocks, cache, prefix_length
        self.past: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self.segments = Segments(prefix_length)
        self.watched_layers = 0
        """In this many of the first layers, note where each new segment's last token attends."""
        self.last_layer: nn.Module | None = None
        """Set it if only questions are read: in that layer the prefix then gives only its keys and values."""
        self.advance(list(zip(parents or [PREFIX] * len(question_lengths), question_lengths, strict=True)))
        self._new_prefix = prefix_length

    def advance(self, steps: Sequence[tuple[int, int]]) -> None:
        """Announces the next step's segments, each as its parent and its length. That step is taken `Abreast`."""
        self.segments.add(steps)
        self._new_prefix, self._new_questions = 0, sum(length for _, length in steps)
        self._last_rows = [end - 1 for end in accumulate(length for _, length in steps)]
        self._row_indices: dict[torch.device, Tensor] = {}
        self._masks: dict[tuple[int | None, int, torch.device, torch.dtype], Tensor] = {}
        self._prefix_masks: dict[tuple[int | None, torch.device], Tensor] = {}
        self._watched: Tensor | None = None

    def resume(self, earlier: "ClipAttention", start: int) -> Self:
        """Takes the first `start` tokens of the prefix from an earlier pass. Only the rest go in the row."""
        self.past = {layer: (k[:, :, :start], v[:, :, :start]) for layer, (k, v) in earlier.past.items() if start}
        self._new_prefix = self._prefix_length - start
        return self

    @property
    def length(self) -> int:
        """Tokens in all steps, this one included."""
        return len(self.segments.places)

    @property
    def width(self) -> int:
        """Tokens in this step."""
        return self._new_prefix + self._new_questions

    @property
    def is_question(self) -> Tensor:
        """For each token in this step."""
        return torch.arange(self.width) >= self._new_prefix

    def watched(self, segment: int) -> Tensor:
        """[heads, positions]: the attention from a new segment's last token, summed over the watched layers."""
        assert self._watched is not None
        return self._watched[:, segment - self.segments.newest.start, self.segments.relatives(segment)]

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """All are [copies, heads, tokens, head size]."""
        if layer in self.past:
            old_key, old_value = (past.expand(len(key), -1, -1, -1) for past in self.past[layer])
            key, value = torch.cat([old_key, key], dim=2), torch.cat([old_value, value], dim=2)
        if self._keeps_past:
            self.past[layer] = key, value
        return self.attend_to_all(layer, query, key, value, scale, window)

    def attend_to_all(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """With the keys and values of earlier steps too."""
        prefix, questions = query[:, :, : self._new_prefix], query[:, :, self._new_prefix :]
        output = self._attend_questions(questions, key, value, scale, window)
        if self._new_prefix and self.last_layer is not None and layer in self.last_layer.children():
            output = pad(output, (0, 0, self._new_prefix, 0))
        elif self._new_prefix:
            parts = self._attend_prefix(prefix, key, value, scale, window), output
            # Joined token by token, which is how the layer goes on to read them.
            output = torch.cat([part.transpose(1, 2) for part in parts], dim=1).transpose(1, 2)
        if self.watched_layers and cast(int, layer.layer_idx) < self.watched_layers:
            return self._on_watched(output, self._last_attention(questions, key, scale, window))
        return output

    def _on_watched(self, output: Tensor, attention: Tensor) -> Tensor:
        self._watched = attention if self._watched is None else self._watched + attention.to(self._watched.device)
        return output

    def _last_attention(self, query: Tensor, key: Tensor, scale: float | None, window: int | None) -> Tensor:
        """[heads, new segments, keys]. Fused attention does not give its weights, so these few rows are redone."""
        heads, size = query.shape[1], query.shape[-1]
        if key.device not in self._row_indices:
            self._row_indices[key.device] = to_device(torch.tensor(self._last_rows), key.device)
        last_rows = self._row_indices[key.device]
        rows = query[0, :, last_rows].float().reshape(key.shape[1], -1, size)
        scores = (rows @ key[0].float().mT).reshape(heads, len(self._last_rows), -1) * (scale or size**-0.5)
        return (scores + self._question_mask(window, 1, key)[last_rows]).softmax(-1)

    def _attend_prefix(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        length = self._prefix_length
        resumed = length - query.shape[2]
        mask = self._prefix_mask(window, key.device)
        key, value = key[:, :, :length], value[:, :, :length]
        if mask is None and suits_tiles(query, key, value):
            return tiled_attention(query, key, value, scale, causal=True)
        # Blank queries stand in for the resumed tokens: the causal kernel is far quicker than one with a mask.
        query = pad(query, (0, 0, resumed, 0)) if resumed else query
        if key.is_cuda and (mask is not None or key.dtype == torch.float32 or key.shape[-1] > FLASH_HEAD_SIZE):
            # Of the fused kernels only flash takes grouped heads, and the fallback's memory is quadratic.
            key, value = (states.repeat_interleave(query.shape[1] // key.shape[1], 1) for states in (key, value))
        output = scaled_dot_product_attention(
            query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=True
        )
        return output[:, :, resumed:]

    def _prefix_mask(self, window: int | None, device: torch.device) -> Tensor | None:
        """None where the prefix is plainly causal."""
        length = self._prefix_length
        if self._blocks is None and not (window and window < length):
            return None
        if (window, device) not in self._prefix_masks:
            visible = within(torch.arange(length)[:, None] - torch.arange(length), window)
            if self._blocks:
                visible = self._blocks.widen(visible, window)
            self._prefix_masks[window, device] = to_device(visible, device)
        return self._prefix_masks[window, device]

    def _attend_questions(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        if not window and suits_tiles(query, key, value):
            visible = self._question_mask(None, 1, key)[:, self._prefix_length :] == 0
            return tiled_attention(query, key, value, scale, causal=True, visible=visible)
        mask = self._question_mask(window, query.shape[1] // key.shape[1], query)
        return grouped_attention(query, key, value, mask, scale)

    def _question_mask(self, window: int | None, repeats: int, like: Tensor) -> Tensor:
        if (key := (window, repeats, like.device, like.dtype)) not in self._masks:
            self._masks[key] = additive_mask(self.segments.visible(window), repeats, like)
        return self._masks[key]


def grouped_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """Heads that share keys become extra query rows: fused kernels take a mask or grouped heads, not both."""
    rows = query.reshape(len(query), key.shape[1], -1, query.shape[-1])
    return scaled_dot_product_attention(rows, key, value, mask, scale=scale).reshape(*query.shape[:3], -1)


def additive_mask(visible: Tensor, repeats: int, like: Tensor) -> Tensor:
    """For so many heads to a key. From a mask of bools, each layer would make its own, and keep it for training."""
    hidden = to_device(~visible, like.device)
    return like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf).tile(repeats, 1)


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    clips: Sequence[Attending],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    unsupported = [feature for option, feature in UNSUPPORTED.items() if options.get(option) is not None]
    if attention_mask is not None or not getattr(module, "is_causal", True):
        unsupported.append("attention that is not causal")
    if unsupported:
        raise InputError(f"{type(module).__name__} uses {unsupported[0]}, which is not supported")
    # Copies of one clip, as probes lay them side by side, are a batch.
    runs = [(clip, len(list(copies))) for clip, copies in groupby(clips)]
    parts = (states[0].split([clip.width * copies for clip, copies in runs], dim=1) for states in (query, key, value))
    outputs = []
    for (clip, copies), *own in zip(runs, *parts, strict=True):
        q, k, v = (states.unflatten(1, (copies, -1)).transpose(0, 1) for states in own)
        outputs.append(clip.attend(module, q, k, v, scaling, sliding_window).transpose(1, 2).flatten(0, 1))
    return (torch.cat(outputs) if outputs[1:] else outputs[0])[None], None


AttentionInterface.register(IMPLEMENTATION, packed_attention)
