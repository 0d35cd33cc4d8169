"""Frozen linear layers on a CPU, through oneDNN.

torch sends float32 to MKL, which leaves AVX-512 unused on AMD processors. The precision stays as it is.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn


@cache
def onednn_dtypes() -> tuple[torch.dtype, ...]:
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return ()
    return (torch.float32, torch.bfloat16) if torch.ops.mkldnn._is_mkldnn_bf16_supported() else (torch.float32,)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """The activation acts on the float32 sums, before they are rounded to the dtype."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], "")
    return result


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear(gradient, context.weight.T), None, None


class OneDnnLinear(nn.Linear):
    blocked: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.requires_grad or not input.numel() or input.dtype != self.weight.dtype:
            return super().forward(input)
        if input.requires_grad:
            result: Tensor = _FrozenLinear.apply(input, self.weight, self.bias)
            return result
        return linear(input, self.weight if self.blocked is None else self.blocked, self.bias)


@contextmanager
def blocked_weights(module: nn.Module, rows: int) -> Iterator[None]:
    """Copies its weights into oneDNN's own layout, for many calls of so many rows. To keep them would double memory."""
    layers = [layer for layer in module.modules() if isinstance(layer, OneDnnLinear) and not layer.weight.requires_grad]
    try:
        for layer in layers:
            layer.blocked = torch.ops.mkldnn._reorder_linear_weight(layer.weight, rows)
        yield
    finally:
        for layer in layers:
            layer.blocked = None


def use_onednn(model: nn.Module) -> None:
    for layer in model.modules():
        # Quantizers subclass a layer, or give it a `forward` of its own.
        if type(layer) is not nn.Linear or "forward" in vars(layer):
            continue
        if layer.weight.is_cpu and layer.weight.dtype in onednn_dtypes():
            layer.__class__ = OneDnnLinear
            if layer.weight.dtype == torch.float32:
                # oneDNN reads this layout in place; it would repack the usual one on every call.
                layer.weight.data = layer.weight.data.T.contiguous().T
