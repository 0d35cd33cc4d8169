"""RMS norms in half precision on a GPU, as one kernel. transformers' own takes eight, most of them in float32."""

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

# Other families' norms have other formulas.
PLAIN_NORMS = ("LlamaRMSNorm", "Qwen2RMSNorm", "Qwen2_5OmniRMSNorm")


class FusedRmsNorm(nn.Module):
    weight: Tensor
    variance_epsilon: float

    def forward(self, states: Tensor) -> Tensor:
        return rms_norm(states, self.weight.shape, self.weight.to(states.dtype), self.variance_epsilon)


def fuse_norms(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer).__name__ in PLAIN_NORMS and layer.weight.is_cuda and layer.weight.dtype != torch.float32:
            layer.__class__ = FusedRmsNorm
