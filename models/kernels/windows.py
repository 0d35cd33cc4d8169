"""Attention within a tower's windows. transformers makes a call for each: 720 a block on a 30-second clip."""

from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from ..transfer import to_device
from .tiles import suits_tiles, tiled_attention

# A tower hands over all its windows at once only to an implementation with "flash" in its name.
WINDOWS = "avconflict_flash_windows"


def window_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *, cu_seq_lens_q: Tensor, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """One call for all windows of a length. Takes [1, heads, tokens, size], and gives [1, tokens, heads, size]."""
    order, back, shapes = _by_length(cu_seq_lens_q, query.device)
    inputs = [states[0].transpose(0, 1) for states in (query, key, value)]
    inputs = [states.index_select(0, order) for states in inputs] if len(shapes) > 1 else inputs
    outputs = []
    for shape, *own in zip(shapes, *(states.split([a * b for a, b in shapes]) for states in inputs), strict=True):
        q, k, v = (states.unflatten(0, shape).transpose(1, 2) for states in own)
        if suits_tiles(q, k, v):
            output = tiled_attention(q, k, v, scaling, causal=False)
        else:
            output = scaled_dot_product_attention(q, k, v, scale=scaling)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return (torch.cat(outputs).index_select(0, back) if len(shapes) > 1 else outputs[0])[None], None


@lru_cache(maxsize=4)
def _by_length(bounds: Tensor, device: torch.device) -> tuple[Tensor, Tensor, list[tuple[int, int]]]:
    """The tokens' order by their window's length, its inverse, and the count and length of each kind of window.

    Blocks pass the same tensor, which hashes by identity, so a GPU is not waited for in each.
    """
    starts = defaultdict(list)
    for start, stop in pairwise(bounds.tolist()):
        starts[stop - start].append(start)
    order = torch.cat([(torch.tensor(own)[:, None] + torch.arange(n)).flatten() for n, own in starts.items()])
    return to_device(order, device), to_device(order.argsort(), device), [(len(own), n) for n, own in starts.items()]


AttentionInterface.register(WINDOWS, window_attention)
