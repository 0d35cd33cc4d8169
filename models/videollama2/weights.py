"""Reads the makers' checkpoint: each tensor goes to one part, is discarded by name, or is an error."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import Qwen2ForCausalLM

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import read_json_object

from ..tensors import check_fit, read_tensors

VISION = "model.vision_tower.vision_tower.vision_model."
VIDEO_PROJECTOR = "model.mm_projector."
BEATS = "model.audio_tower."
AUDIO_PROJECTOR = "model.mm_projector_a."
MEDIA = (VISION, VIDEO_PROJECTOR, BEATS, AUDIO_PROJECTOR)

AUDIOSET_HEAD = (f"{BEATS}predictor.weight", f"{BEATS}predictor.bias")
BIAS_TABLE = BEATS + "encoder.layers.{}.self_attn.relative_attention_bias.weight"
POSITION_CONVOLUTION = f"{BEATS}encoder.pos_conv.0."
SPELLINGS = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
TEXT_TOWER = ("text_model.", "logit_scale", "logit_bias")


class LanguageModel(Qwen2ForCausalLM):
    """Qwen2, leaving the other tensors of its shards to `load_parts`."""

    _keys_to_ignore_on_load_unexpected = [f"^{re.escape(prefix)}" for prefix in MEDIA]  # noqa: RUF012


def media_tensors(folder: Path) -> dict[str, Tensor]:
    """Those of the towers and projectors, under one spelling, without the ones that the makers never use."""
    tensors = {
        name: tensor
        for name, tensor in _map_shards(folder).items()
        if name.startswith(MEDIA) and name not in AUDIOSET_HEAD
    }
    for newer, older in SPELLINGS.items():
        if POSITION_CONVOLUTION + newer in tensors and POSITION_CONVOLUTION + older not in tensors:
            tensors[POSITION_CONVOLUTION + older] = tensors.pop(POSITION_CONVOLUTION + newer)
    first = BIAS_TABLE.format(0)
    for name in [name for name in tensors if re.fullmatch(BIAS_TABLE.format(r"[1-9]\d*"), name)]:
        repeated = tensors.pop(name)
        if first in tensors and not torch.equal(repeated, tensors[first]):
            raise InputError(f"{folder}: {name} differs from the first layer's, but BEATs's layers share one table")
    return tensors


def load_tower(tower: nn.Module, folder: Path, dtype: torch.dtype, device: str) -> None:
    """From the tower's own release, which also holds a text tower."""
    tensors = {name: tensor for name, tensor in _map_shards(folder).items() if not name.startswith(TEXT_TOWER)}
    load_parts({"vision_model.": tower}, tensors, folder, dtype, device)


def load_parts(
    parts: Mapping[str, nn.Module], tensors: Mapping[str, Tensor], source: Path, dtype: torch.dtype, device: str
) -> None:
    """Fills empty modules, given by the prefix of their tensors' names."""
    check_fit(source, named_tensors(parts), tensors)
    for prefix, part in parts.items():
        placed = {name: tensor.to(device, dtype, copy=True) for name, tensor in under(prefix, tensors).items()}
        part.load_state_dict(placed, assign=True)
        part.to(device)


def named_tensors(parts: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    return {prefix + name: tensor for prefix, part in parts.items() for name, tensor in part.state_dict().items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _map_shards(folder: Path) -> dict[str, Tensor]:
    """The tensors are views of the files, and take no memory until they are read."""
    index = folder / "model.safetensors.index.json"
    shards = set(read_json_object(index).get("weight_map", {}).values()) if index.exists() else {"model.safetensors"}
    return {name: tensor for shard in sorted(shards) for name, tensor in read_tensors(folder / shard).items()}
