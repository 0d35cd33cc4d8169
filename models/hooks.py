"""Hooks on a model's layers, each with a clear lifetime."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig

from .transfer import to_device

Site = tuple[Literal["input", "heads", "output"], int]
"""A decoder layer's input, its heads' outputs before o_proj, or its output; and which layer."""


@contextmanager
def hooked(layers: nn.ModuleList, site: Site, function: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
    """Passes the activation at `site`, [1, rows, width], through `function`. If that returns None, it stays."""
    kind, index = site
    layer = layers[index]
    if kind == "output":
        handle = layer.register_forward_hook(lambda _, inputs, output: function(output))
    else:
        module = layer if kind == "input" else layer.get_submodule("self_attn.o_proj")
        handle = module.register_forward_pre_hook(
            lambda _, inputs: None if (new := function(inputs[0])) is None else (new, *inputs[1:])
        )
    with handle:
        yield


@contextmanager
def only_at(module: nn.Module, rows: Sequence[int]) -> Iterator[None]:
    """Runs a token-by-token module on these rows alone. Its output is zero elsewhere."""
    lengths, indices = [], torch.tensor(rows)

    def gather(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        lengths.append(inputs[0].shape[1])
        return inputs[0][:, to_device(indices, inputs[0].device)], *inputs[1:]

    def scatter(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        whole = output.new_zeros(1, lengths.pop(), output.shape[-1])
        whole[:, to_device(indices, output.device)] = output
        return whole

    with module.register_forward_pre_hook(gather), module.register_forward_hook(scatter):
        yield


@contextmanager
def attending_by(implementation: str, config: PreTrainedConfig) -> Iterator[None]:
    """Outside this, the model is the stock one."""
    stock, config._attn_implementation = config._attn_implementation, implementation
    try:
        yield
    finally:
        config._attn_implementation = stock
