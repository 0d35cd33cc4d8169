"""Attention on a CPU as two oneDNN products for each tile, with no pass over the scores between them.

oneDNN can end a product with a sigmoid, but not with an exponential. Far below zero the two are equal to float32's
precision, and softmax does not change when a row is shifted. So each row is shifted down there, by its score for the
first key, which a trained model's largest is seldom far above. Where a row's total shows that it was, torch takes over.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from .linear import linear, onednn_dtypes

# Much lower, and the weights of keys far below the first would be denormal, which Intel's processors are slow at.
FIRST_SCORE = -52
# A weight that is this large is off by a millionth.
LARGEST_TOTAL = math.exp(-14)
TILE_ROWS, TILE_ROW_BYTES, MOST_CAUSAL_QUERIES = 896, 8192, 256
# Below these, torch's fused kernel is as quick.
FEWEST_ROWS, FEWEST_KEYS = 128, 512

_Band = tuple[slice, int, Tensor | None]
"""Some queries, how many keys they may see, and [queries, n] of 0 and 1: which of the last n of those they do."""


def suits_tiles(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """All are [copies, heads, tokens, head size]."""
    rows = query.shape[1] // key.shape[1] * query.shape[2]
    if not query.is_cpu or rows < FEWEST_ROWS or key.shape[2] < FEWEST_KEYS or query.dtype not in onednn_dtypes():
        return False
    return all(own.dtype == query.dtype and not own.requires_grad for own in (query, key, value))


def tiled_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None, *, causal: bool, visible: Tensor | None = None
) -> Tensor:
    """The queries are those of the last keys. `visible`, [queries, n], narrows a causal view of the last n keys."""
    group = query.shape[1] // key.shape[1]
    bands = list(_bands(query, key.shape[2], max(1, TILE_ROWS // group), causal, visible))
    output = query.new_empty(len(query), query.shape[2], query.shape[1], value.shape[-1])
    for copy in range(len(query)):
        for head in range(key.shape[1]):
            heads = slice(head * group, (head + 1) * group)
            own = query[copy, heads].transpose(0, 1), key[copy, head], value[copy, head]
            _attend(*own, scale or query.shape[-1] ** -0.5, bands, output[copy, :, heads])
    return output.transpose(1, 2)


def _bands(query: Tensor, keys: int, step: int, causal: bool, visible: Tensor | None) -> Iterator[_Band]:
    queries, step = query.shape[2], min(step, MOST_CAUSAL_QUERIES) if causal else step
    triangle = _triangle(step, query.dtype) if causal else None
    for start in range(0, queries, step):
        rows = slice(start, stop := min(start + step, queries))
        if triangle is None:
            yield rows, keys, None
        elif visible is None:
            yield rows, keys - queries + stop, triangle[: stop - start, : stop - start]
        else:
            yield rows, keys - queries + stop, visible[rows, : visible.shape[1] - queries + stop].to(query.dtype)


@cache
def _triangle(side: int, dtype: torch.dtype) -> Tensor:
    return torch.ones(side, side, dtype=dtype).tril()


def _attend(query: Tensor, key: Tensor, value: Tensor, scale: float, bands: Sequence[_Band], output: Tensor) -> None:
    """For one head of keys. `query` and `output` are [queries, heads, size]."""
    shifted, value = (key.float() - key[0]).mul_(scale).to(key.dtype), value.contiguous()
    for rows, stop, visible in bands:
        parts = zip(*_tiles(query[rows], shifted[:stop], value[:stop], visible), strict=True)
        sums, totals = (torch.stack(own).sum(0) if own[1:] else own[0] for own in parts)
        if totals.max().item() < LARGEST_TOTAL:
            torch.div(sums, totals, out=output[rows])
        else:
            mask = None if visible is None else pad(visible > 0, (stop - visible.shape[1], 0), value=True)
            own = query[None, rows].transpose(1, 2), key[None, None, :stop], value[None, None, :stop]
            output[rows] = scaled_dot_product_attention(*own, mask, scale=scale, enable_gqa=True)[0].transpose(0, 1)


def _tiles(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
    """They go back from the last key, so that `visible` is within the first."""
    width = max(TILE_ROW_BYTES // key.itemsize, 0 if visible is None else visible.shape[1])
    for stop in range(len(key), 0, -width):
        keys = slice(max(0, stop - width), stop)
        yield _tile(query, key[keys], value[keys], visible if stop == len(key) else None)


def _tile(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None) -> tuple[Tensor, Tensor]:
    """The weighted values, and the total weights."""
    weights = linear(query, key, key.new_full((len(key),), FIRST_SCORE), "sigmoid")
    if visible is not None:
        weights[..., -visible.shape[1] :].mul_(visible[:, None])
    return linear(weights, value.T), weights.sum(-1, keepdim=True)
