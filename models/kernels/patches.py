"""A convolution over one patch at a time is a linear layer, and torch's 3D convolutions are far slower."""

from torch import Tensor, nn
from torch.nn.functional import linear


class PatchProjection(nn.Conv3d):
    def forward(self, input: Tensor) -> Tensor:
        if input.shape[1:] != self.weight.shape[1:]:
            return super().forward(input)
        return linear(input.flatten(1), self.weight.flatten(1), self.bias)[..., None, None, None]


def project_patches(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Conv3d and layer.padding == (0, 0, 0) and layer.dilation == (1, 1, 1):
            layer.__class__ = PatchProjection
