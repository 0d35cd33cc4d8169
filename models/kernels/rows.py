"""MLPs and norms on a CPU, a few rows at a time, so that their activations stay in the processor's cache."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn

from .linear import OneDnnLinear, blocked_weights

BYTES_AT_ONCE = 2**22
# With fewer, reading the weights takes longer than multiplying by them.
ROW_STEP = 256
ROWS_THAT_REPAY_A_COPY = 1536


def split_rows(model: nn.Module) -> None:
    for module in model.modules():
        if (row_bytes := _widest_row(module)) and "forward" not in vars(module):
            module.forward = partial(_in_parts, module, ROW_STEP * max(1, BYTES_AT_ONCE // row_bytes // ROW_STEP))


def _widest_row(module: nn.Module) -> int | None:
    """In bytes, if it is one that works token by token."""
    name, gate, weight = type(module).__name__, getattr(module, "gate_proj", None), getattr(module, "weight", None)
    if name.endswith("MLP") and isinstance(gate, OneDnnLinear):
        return gate.out_features * gate.weight.itemsize
    if name.endswith("RMSNorm") and weight is not None and weight.is_cpu and weight.ndim == 1:
        return len(weight) * torch.float32.itemsize
    return None


def _in_parts(module: nn.Module, rows: int, *inputs: Any, **options: Any) -> Any:
    stock = partial(type(module).forward, module)
    if options or inputs[1:] or inputs[0].shape[-2:-1].numel() <= rows or torch.is_grad_enabled() or _is_hooked(module):
        return stock(*inputs, **options)
    (states,) = inputs
    with blocked_weights(module, rows) if states.shape[-2] >= ROWS_THAT_REPAY_A_COPY else nullcontext():
        return torch.cat([stock(part) for part in states.split(rows, dim=-2)], dim=-2)


def _is_hooked(module: nn.Module) -> bool:
    """A probe's hook on one of its layers expects all rows in one call."""
    return any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules() if layer is not module)
