"""Convolutions whose windows do not overlap, run as the matrix products that they are."""

import math
from functools import partial
from typing import Any

from torch import Tensor, nn


def patch_linear(inputs: int, outputs: int, kernel: tuple[int, ...], *, bias: bool = True) -> nn.Linear:
    """Takes patches flattened as [channel, *kernel]. Its weight is saved and loaded in the convolution's shape.

    A plain `nn.Linear`, so that it takes the fast CPU path.
    """
    layer = nn.Linear(inputs * math.prod(kernel), outputs, bias=bias)
    layer.register_state_dict_post_hook(partial(_as_convolution, kernel))
    layer.register_load_state_dict_pre_hook(_as_matrix)
    return layer


def _as_convolution(kernel: tuple[int, ...], _layer: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state[f"{prefix}weight"] = state[f"{prefix}weight"].unflatten(1, (-1, *kernel))


def _as_matrix(_layer: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state[f"{prefix}weight"] = state[f"{prefix}weight"].flatten(1)
