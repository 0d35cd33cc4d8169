"""The spatial-temporal convolution (STC) connector. Maps are [time, row, column, channel] throughout."""

import math
from collections import OrderedDict

from torch import Tensor, nn
from torch.nn.functional import pad, silu

from .patches import patch_linear

PADDINGS = {"stc_connector_v35": 0, "stc_connector": 1}
"""By `mm_projector_type`: the two differ in nothing but the zeros around the sampler's input."""
BLOCKS = 4
POINT = (1, 1)


def mlp(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width))


class Depthwise(nn.Conv2d):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1, groups=width, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(-1, 1)).movedim(1, -1)


def _normed(convolution: nn.Module, width: int) -> nn.Sequential:
    return nn.Sequential(OrderedDict(conv=convolution, bn=nn.LayerNorm(width)))


def _pointwise(inputs: int, width: int) -> nn.Sequential:
    return _normed(patch_linear(inputs, width, POINT, bias=False), width)


class ChannelGate(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = patch_linear(width, inner, POINT), patch_linear(inner, width, POINT)

    def forward(self, maps: Tensor) -> Tensor:
        return maps * self.fc2(silu(self.fc1(maps.mean((1, 2), keepdim=True)))).sigmoid()


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.conv1 = _pointwise(inputs, width)
        self.conv2 = _normed(Depthwise(width), width)
        self.se = ChannelGate(width, round(inputs / 4))
        self.conv3 = _pointwise(width, width)
        self.downsample = nn.Identity() if inputs == width else _pointwise(inputs, width)

    def forward(self, maps: Tensor) -> Tensor:
        inner = silu(self.conv2(silu(self.conv1(maps))))
        return silu(self.conv3(self.se(inner)) + self.downsample(maps))


def _stage(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(OrderedDict((f"b{n + 1}", Block(width if n else inputs, width)) for n in range(BLOCKS)))


class StcConnector(nn.Module):
    """From [frames, patches, features] to [time, tokens, width], with time, rows and columns each halved."""

    def __init__(self, features: int, width: int, padding: int) -> None:
        super().__init__()
        self.padding = padding
        self.s1 = _stage(features, width)
        self.sampler = nn.Sequential(patch_linear(width, width, (2, 2, 2)), nn.SiLU())
        self.s2 = _stage(width, width)
        self.readout = mlp(width, width)

    def halved(self, length: int) -> int:
        return length // 2 + self.padding

    def frames_for(self, time_steps: int) -> int:
        return 2 * time_steps - self.padding

    def forward(self, features: Tensor) -> Tensor:
        maps = self.s1(features.unflatten(1, (math.isqrt(features.shape[1]), -1)))
        cubes = pad(maps, (0, 0, *[self.padding] * 6)).unfold(0, 2, 2).unfold(1, 2, 2).unfold(2, 2, 2)
        return self.readout(self.s2(self.sampler(cubes.flatten(3)))).flatten(1, 2)
