"""The decoders' formulas, on logits. Equation numbers are those of AVCD (Jung et al., 2025)."""

import math

import torch
from torch import Tensor

# Of 1,000 diffusion steps, VCD's noise is that of step 500.
_BETAS = 1e-5 + (5e-3 - 1e-5) * torch.linspace(-6, 6, 1000, dtype=torch.float64).sigmoid()
SIGNAL_SHARE = float((1 - _BETAS)[:501].prod())


def contrast(full: Tensor, distorted: Tensor, alpha: float) -> Tensor:
    """Eq. 2."""
    return (1 + alpha) * full - alpha * distorted


def trimodal(full: Tensor, no_v: Tensor, no_a: Tensor, neither: Tensor, alpha_v: float, alpha_a: float) -> Tensor:
    """Eq. 10."""
    return (
        (2 + alpha_v + alpha_a) * full
        + (1 - alpha_v + alpha_a) * no_v
        + (1 + alpha_v - alpha_a) * no_a
        - (alpha_v + alpha_a) * neither
    )


def contrast_with_each(full: Tensor, no_v: Tensor, no_a: Tensor, neither: Tensor, alpha: float) -> Tensor:
    """Eq. 11."""
    return (1 + 3 * alpha) * full - alpha * (no_v + no_a + neither)


def modality_adaptive(full: Tensor, video: Tensor, audio: Tensor, text: Tensor, needs: Tensor, gamma: float) -> Tensor:
    """MAD. `needs` are the model's own weights for audio, video and both."""
    a, v, b = needs
    return (
        (2 + 2 * gamma * b) * full
        + (1 - gamma * (b - v)) * video
        + (1 - gamma * (b - a)) * audio
        - gamma * (a + v) * text
    )


def entropy(logits: Tensor) -> float:
    """In nats."""
    return float(torch.special.entr(logits.softmax(-1)).sum())


def plausible(full: Tensor, beta: float) -> Tensor:
    """The tokens with at least beta times the top token's probability."""
    return full >= full.max() + (math.log(beta) if beta else -math.inf)


def dominance(attention: Tensor, span: Tensor, layers: int) -> float:
    """Eq. 3 as released: a mean per token. `attention`, [heads, positions], is summed over all layers but the last."""
    return float(attention[:, span].mean()) / layers


def masking_threshold(attention: Tensor, share: float, layers: int) -> float:
    """The attention that the top `share` of positions exceed, averaged over heads."""
    return float(attention.quantile(1 - share, dim=-1).mean()) / (layers - 1)


def add_noise(x: Tensor, random: torch.Generator) -> Tensor:
    return math.sqrt(SIGNAL_SHARE) * x.float() + math.sqrt(1 - SIGNAL_SHARE) * torch.randn(x.shape, generator=random)
