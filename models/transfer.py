"""Moves tensors to a device without waiting for the work that it has queued."""

import torch
from torch import Tensor


def staged(tensor: Tensor, device: torch.device) -> Tensor:
    """In memory that the device can fetch by itself. For large tensors, call it off the model's thread."""
    return tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    return staged(tensor, device).to(device, non_blocking=device.type == "cuda")
