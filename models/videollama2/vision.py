"""The vision tower: transformers' SigLIP or CLIP, run only as far as the layer that the connector reads."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from transformers import AutoConfig, CLIPImageProcessorPil, CLIPVisionModel, SiglipImageProcessorPil, SiglipVisionModel

from avconflict.harness.base.errors import InputError
from avconflict.harness.media.clip import Size

from ..transfer import staged, to_device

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
        self.stretched_size: Size | None = None
        """Set if the processor does nothing but stretch frames to this size, and then map each value by itself."""
        own = self.processor
        if self.kind == "siglip" and own.do_resize and own.resample == Image.Resampling.BICUBIC:
            self.stretched_size = own.size.height, own.size.width
            ramp = Image.fromarray(np.arange(256, dtype=np.uint8)[None]).convert("RGB")
            self._values = own([ramp], do_resize=False, return_tensors="np").pixel_values[0, :, 0]

    def pixels(self, frames: NDArray[np.uint8]) -> Tensor:
        """For frames of the stretched size, a table of the processor's values stands in for its many small steps."""
        if frames.shape[1:3] == self.stretched_size:
            channels = [values.take(frames[..., channel]) for channel, values in enumerate(self._values)]
            pixels = torch.from_numpy(np.stack(channels, axis=1))
        else:
            pixels = self.processor([Image.fromarray(frame) for frame in frames], return_tensors="pt").pixel_values
        return staged(pixels, self.model.device)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat([self._patch_states(part) for part in pixels.split(FRAMES_AT_ONCE)])

    def _patch_states(self, pixels: Tensor) -> Tensor:
        states = self.model.embeddings(to_device(pixels, self.model.device).to(self.model.dtype))
        if self.kind == "clip":
            states = self.model.pre_layrnorm(states)
        for layer in self.model.encoder.layers[: self.depth]:
            states = layer(states, None)
        # CLIP has a class token ahead of the patches.
        return states[:, -(self.side**2) :]
