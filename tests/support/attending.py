"""Random queries, keys and values, and attention by its formula in float64."""

import torch


def drawn(heads, key_heads, queries, keys, size=16, spread=1.0, copies=1):
    random = torch.Generator().manual_seed(queries + keys)
    shapes = (heads, queries), (key_heads, keys), (key_heads, keys)
    query, key, value = (torch.randn(copies, *shape, size, generator=random) for shape in shapes)
    return query * spread, key, value


def by_formula(query, key, value, visible):
    key, value = (states.double().repeat_interleave(query.shape[1] // key.shape[1], 1) for states in (key, value))
    scores = query.double() @ key.mT * query.shape[-1] ** -0.5
    return scores.masked_fill(~visible, -torch.inf).softmax(-1) @ value
