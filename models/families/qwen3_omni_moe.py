"""Qwen3-Omni's thinker: as Qwen2.5-Omni, but the vision tower also feeds the first decoder layers (DeepStack)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import Qwen3OmniMoeProcessor, Qwen3OmniMoeThinkerForConditionalGeneration

from ..tokens import Modality, Tokens
from .qwen2_5_omni import Qwen25Omni


class Qwen3Omni(Qwen25Omni):
    model_class = Qwen3OmniMoeThinkerForConditionalGeneration
    processor_class = Qwen3OmniMoeProcessor
    system_prompt = None

    def sound_options(self, samples: int) -> dict[str, Any]:
        return {"audio_kwargs": {"truncation": False}, "n_window": self.model.config.audio_config.n_window}

    def extras(self, arguments: Mapping[str, Any]) -> dict[str, Tensor]:
        deepstack = self._no_deepstack(arguments["inputs_embeds"][0])
        if features := [level.to(deepstack) for level in arguments["deepstack_visual_embeds"] or ()]:
            deepstack[arguments["visual_pos_masks"][0]] = torch.stack(features, dim=1)
        return {"deepstack": deepstack}

    def text(self, ids: Sequence[int], positions: Sequence[int]) -> Tokens:
        tokens = super().text(ids, positions)
        return replace(tokens, extras={"deepstack": self._no_deepstack(tokens.embeds)})

    def stack_inputs(self, tokens: Tokens) -> dict[str, Any]:
        seen = (tokens.modality == Modality.VIDEO).to(self.device)
        features = tokens.extras["deepstack"][seen].unbind(1)
        return super().stack_inputs(tokens) | {"visual_pos_masks": seen[None], "deepstack_visual_embeds": features}

    def _no_deepstack(self, embeds: Tensor) -> Tensor:
        length, width = embeds.shape
        return embeds.new_zeros(length, len(self.model.config.vision_config.deepstack_visual_indexes), width)


load = Qwen3Omni.load
