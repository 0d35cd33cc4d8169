"""The vision tower: transformers' SigLIP or CLIP, run only as far as the layer that the connector reads."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from transformers import AutoConfig, CLIPImageProcessorPil, CLIPVisionModel, SiglipImageProcessorPil, SiglipVisionModel

from avconflict.harness.errors import InputError

# The default processors resize with torch, whose bicubic filter is not the one that the makers use.
TOWERS: dict[str, tuple[Any, Any]] = {
    "siglip": (SiglipVisionModel, SiglipImageProcessorPil),
    "clip": (CLIPVisionModel, CLIPImageProcessorPil),
}
FRAMES_AT_ONCE = 16


class VisionTower(nn.Module):
    """From pixels to [frames, patches, width]. `layer` indexes transformers' `hidden_states`."""

    def __init__(self, folder: Path, layer: int) -> None:
        super().__init__()
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        self.kind = config.model_type.removesuffix("_vision_model")
        if self.kind not in TOWERS:
            raise InputError(f"{folder}: the vision tower is {self.kind!r}; supported: {', '.join(TOWERS)}")
        config = getattr(config, "vision_config", config)
        model, processor = TOWERS[self.kind]
        self.model = model(config)
        self.processor = processor.from_pretrained(folder)
        self.side: int = config.image_size // config.patch_size
        self.depth = range(config.num_hidden_layers + 1)[layer]

    def pixels(self, frames: NDArray[np.uint8]) -> Tensor:
        return self.processor([Image.fromarray(frame) for frame in frames], return_tensors="pt").pixel_values

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat([self._patch_states(part) for part in pixels.split(FRAMES_AT_ONCE)])

    def _patch_states(self, pixels: Tensor) -> Tensor:
        states = self.model.embeddings(pixels.to(self.model.device, self.model.dtype))
        if self.kind == "clip":
            states = self.model.pre_layrnorm(states)
        for layer in self.model.encoder.layers[: self.depth]:
            states = layer(states, None)
        # CLIP has a class token ahead of the patches.
        return states[:, -(self.side**2) :]
