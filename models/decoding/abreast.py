"""Steps after the prefill. Clips of about one length attend in one call, so that calls do not grow with the clips."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..attention import ClipAttention, additive_mask, grouped_attention
from ..kernels.tiles import suits_tiles
from ..transfer import to_device

SPARE_TOKENS = 256
LONGEST_OVER_SHORTEST = 1.25


class Lanes:
    """Some clips' keys and values, in one tensor for each layer, with room to grow in place."""

    def __init__(self, clips: Sequence[ClipAttention]) -> None:
        self.clips = clips
        self._states: dict[nn.Module, list[Tensor]] = {}

    def states(self, layer: nn.Module, length: int) -> list[Tensor]:
        """Keys and values, each [clips, heads, at least `length`, head size]. The clips keep only views."""
        if layer not in self._states or self._states[layer][0].shape[2] < length:
            room = max(clip.length for clip in self.clips) + SPARE_TOKENS
            keys, values = self._states[layer] = [
                torch.cat([pad(own, (0, 0, 0, room - own.shape[2])) for own in kind])
                for kind in zip(*(clip.past[layer] for clip in self.clips), strict=True)
            ]
            for clip, key, value in zip(self.clips, keys.split(1), values.split(1), strict=True):
                clip.past[layer] = key, value
        return self._states[layer]


def lanes_for(clips: Iterable[ClipAttention]) -> Iterator[Lanes]:
    alike: list[ClipAttention] = []
    for clip in sorted(clips, key=lambda clip: clip.length):
        if alike and clip.length > LONGEST_OVER_SHORTEST * alike[0].length:
            yield Lanes(alike)
            alike = []
        alike.append(clip)
    if alike:
        yield Lanes(alike)


class Abreast:
    """One step of those clips that go on, which lie in the row in the order of their lanes."""

    def __init__(self, lanes: Lanes, clips: Sequence[ClipAttention]) -> None:
        self._lanes, self._clips = lanes, clips
        numbers = [lanes.clips.index(clip) for clip in clips]
        self._used = slice(numbers[0], numbers[-1] + 1)
        self._own_lanes = [number - numbers[0] for number in numbers]
        self._widths = [clip.width for clip in clips]
        self._length, self.width = max(clip.length for clip in clips), sum(self._widths)
        self.is_question = torch.ones(self.width, dtype=torch.bool)
        spots = [
            (lane, row, clip.length - clip.width + row)
            for lane, clip in zip(self._own_lanes, clips, strict=True)
            for row in range(clip.width)
        ]
        # Of each token: its lane, its row among that lane's queries, and where its key goes.
        self._spots = {torch.device("cpu"): torch.tensor(spots).T.contiguous()}
        self._masks: dict[tuple[int | None, int, torch.device, torch.dtype], Tensor] = {}

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """All are [1, heads, tokens, head size]."""
        if key.device not in self._spots:
            self._spots[key.device] = to_device(self._spots[torch.device("cpu")], key.device)
        lane, row, place = self._spots[key.device]
        keys, values = (own[self._used, :, : self._length] for own in self._lanes.states(layer, self._length))
        keys[lane, :, place], values[lane, :, place] = key[0].transpose(0, 1), value[0].transpose(0, 1)
        padded = query.new_zeros(len(keys), query.shape[1], max(self._widths), query.shape[3])
        # Padding is free only on an accelerator, which a step leaves mostly idle.
        is_wasteful = query.is_cpu and 2 * self.width < len(keys) * max(self._widths)
        if is_wasteful or suits_tiles(padded, keys, values) or any(clip.watched_layers for clip in self._clips):
            return self._each(layer, query, keys, values, scale, window)
        padded[lane, :, row] = query[0].transpose(0, 1)
        mask = self._mask(window, query.shape[1] // key.shape[1], query)
        return grouped_attention(padded, keys, values, mask, scale)[lane, :, row].transpose(0, 1)[None]

    def _each(
        self, layer: nn.Module, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        outputs = []
        for lane, clip, own in zip(self._own_lanes, self._clips, query.split(self._widths, dim=2), strict=True):
            key, value = (states[lane, None, :, : clip.length] for states in (keys, values))
            outputs.append(clip.attend_to_all(layer, own, key, value, scale, window))
        return torch.cat(outputs, dim=2)

    def _mask(self, window: int | None, repeats: int, like: Tensor) -> Tensor:
        if (key := (window, repeats, like.device, like.dtype)) not in self._masks:
            # Rows of padding see everything, since a row that sees nothing has no softmax.
            visible = torch.ones(self._own_lanes[-1] + 1, 1, max(self._widths), self._length, dtype=torch.bool)
            for lane, clip in zip(self._own_lanes, self._clips, strict=True):
                visible[lane, 0, : clip.width] = pad(clip.segments.visible(window), (0, self._length - clip.length))
            self._masks[key] = additive_mask(visible, repeats, like)
        return self._masks[key]
