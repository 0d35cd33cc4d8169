"""BEATs, the audio tower."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, gelu, pad, scaled_dot_product_attention

from ..transfer import to_device
from .patches import patch_linear
from .sound import PATCH

FILTERBANK_MEAN, FILTERBANK_STD = 15.41663, 6.55582
POSITION_KERNEL, POSITION_GROUPS = 128, 16
BUCKETS, FARTHEST = 320, 800


@dataclass(frozen=True)
class BeatsSizes:
    """The defaults are those of the published BEATs."""

    patch_width: int = 512
    width: int = 768
    inner: int = 3072
    heads: int = 12
    layers: int = 12

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> "BeatsSizes":
        """No config holds them. Where a tensor is missing the default stands in, and loading then names it."""

        def size(name: str, axis: int, default: int) -> int:
            return tensors[name].shape[axis] if name in tensors else default

        layers = [int(match[1]) + 1 for name in tensors if (match := re.match(r"encoder\.layers\.(\d+)\.", name))]
        return cls(
            size("layer_norm.weight", 0, cls.patch_width),
            size("encoder.layer_norm.weight", 0, cls.width),
            size("encoder.layers.0.fc1.weight", 0, cls.inner),
            size("encoder.layers.0.self_attn.grep_a", 1, cls.heads),
            max(layers, default=cls.layers),
        )


class PositionConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.empty(width))
        self.weight_g = nn.Parameter(torch.empty(1, 1, POSITION_KERNEL))
        self.weight_v = nn.Parameter(torch.empty(width, width // POSITION_GROUPS, POSITION_KERNEL))

    def forward(self, states: Tensor) -> Tensor:
        direction = self.weight_v.float()
        weight = self.weight_g * direction * (direction.square().sum((0, 1)) + 1e-6).rsqrt()
        convolve = as_matrix_product if states.is_cuda else as_convolution
        return gelu(convolve(states, weight.to(states), self.bias))


def as_convolution(states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return conv1d(states.T, weight, bias, padding=POSITION_KERNEL // 2, groups=POSITION_GROUPS).T[:-1]


def as_matrix_product(states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The same. cuDNN takes so wide a kernel one group at a time, and without the tensor cores."""
    channels = pad(states.T, (POSITION_KERNEL // 2, POSITION_KERNEL // 2 - 1)).contiguous()
    shifted = channels.unfold(1, len(states), 1).reshape(POSITION_GROUPS, -1, len(states))
    return (weight.reshape(POSITION_GROUPS, -1, shifted.shape[1]) @ shifted).flatten(0, 1).T + bias


class RelativeBias(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(BUCKETS, heads))

    def forward(self, length: int) -> Tensor:
        """[head, query, key]. Near offsets have a bucket each, and far ones share them on a log scale."""
        offsets = torch.arange(1 - length, length)
        distances, one_side, near = offsets.abs(), BUCKETS // 2, BUCKETS // 4
        far = near + (near * (distances.clamp(min=near) / near).log() / math.log(FARTHEST / near)).long()
        buckets = torch.where(distances < near, distances, far.clamp(max=one_side - 1)) + one_side * (offsets > 0)
        return (
            self.weight[to_device(buckets, self.weight.device)].T.contiguous().unfold(1, length, 1).flip(1).contiguous()
        )


class GatedAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))
        self.grep_linear = nn.Linear(width // heads, 8)
        self.grep_a = nn.Parameter(torch.empty(1, heads, 1, 1))

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        query, key, value = (
            project(states).unflatten(1, (self.heads, -1)).transpose(0, 1)[None]
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        a, b = self.grep_linear(query).unflatten(-1, (2, 4)).sum(-1).sigmoid().chunk(2, dim=-1)
        gate = a * (b * self.grep_a - 1) + 2
        mixed = scaled_dot_product_attention(query, key, value, gate * bias)
        return self.out_proj(mixed[0].transpose(0, 1).flatten(1))


class Layer(nn.Module):
    def __init__(self, sizes: BeatsSizes) -> None:
        super().__init__()
        self.residual_scale = (2 * sizes.layers) ** 0.25
        self.self_attn = GatedAttention(sizes.width, sizes.heads)
        self.self_attn_layer_norm = nn.LayerNorm(sizes.width)
        self.fc1, self.fc2 = nn.Linear(sizes.width, sizes.inner), nn.Linear(sizes.inner, sizes.width)
        self.final_layer_norm = nn.LayerNorm(sizes.width)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        states = self.self_attn_layer_norm(self.residual_scale * states + self.self_attn(states, bias))
        return self.final_layer_norm(self.residual_scale * states + self.fc2(gelu(self.fc1(states))))


class Encoder(nn.Module):
    def __init__(self, sizes: BeatsSizes) -> None:
        super().__init__()
        self.pos_conv = nn.Sequential(PositionConvolution(sizes.width))
        self.layer_norm = nn.LayerNorm(sizes.width)
        self.layers = nn.ModuleList(Layer(sizes) for _ in range(sizes.layers))
        # All layers share one table, which checkpoints keep under the first.
        self.get_submodule("layers.0.self_attn").relative_attention_bias = RelativeBias(sizes.heads)

    def forward(self, states: Tensor) -> Tensor:
        states = self.layer_norm(states + self.pos_conv(states))
        bias = self.get_submodule("layers.0.self_attn.relative_attention_bias")(len(states))
        for layer in self.layers:
            states = layer(states, bias)
        return states


class Beats(nn.Module):
    """From a filterbank to [time, frequency, width]."""

    def __init__(self, sizes: BeatsSizes) -> None:
        super().__init__()
        self.patch_embedding = patch_linear(1, sizes.patch_width, (PATCH, PATCH), bias=False)
        self.layer_norm = nn.LayerNorm(sizes.patch_width)
        self.post_extract_proj = nn.Linear(sizes.patch_width, sizes.width)
        self.encoder = Encoder(sizes)

    def forward(self, filterbank: Tensor) -> Tensor:
        scaled = (to_device(filterbank, self.layer_norm.weight.device).float() - FILTERBANK_MEAN) / (2 * FILTERBANK_STD)
        patches = scaled.to(self.layer_norm.weight).unfold(0, PATCH, PATCH).unfold(1, PATCH, PATCH).flatten(2)
        states = self.post_extract_proj(self.layer_norm(self.patch_embedding(patches.flatten(0, 1))))
        return self.encoder(states).unflatten(0, patches.shape[:2])
