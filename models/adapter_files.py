"""Reads what trainers save, and merges the LoRA weights of layers that peft cannot wrap."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import peft
import torch
from peft import LoraConfig, PeftConfig
from peft.utils.other import get_pattern_key
from torch import Tensor, nn

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import read_json_object
from avconflict.harness.model.unread_weights import adapter_file
from avconflict.harness.model.variants import ADAPTER_CONFIG_FILE

from .adapter_layouts import PEFT_PREFIX
from .tensors import check_fit, read_tensors

# Others, such as PiSSA and OLoRA, rewrite the base weights, which variants share.
PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
# These change the base model too, or work only through peft's own forward pass.
REFUSED_SETTINGS = ("layer_replication", "kasa_config", "arrow_config", "alora_invocation_tokens")


def read_config(folder: Path) -> LoraConfig:
    try:
        config = PeftConfig.from_pretrained(str(folder))
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{folder}: the adapter cannot be loaded: {error}") from error
    if (
        not isinstance(config, LoraConfig)
        or config.bias != "none"
        or config.init_lora_weights not in PLAIN_INITIALISATIONS
        # From the file, since peft drops the settings that it is too old to know.
        or any(map(read_json_object(folder / ADAPTER_CONFIG_FILE).get, REFUSED_SETTINGS))
    ):
        raise InputError(f"{folder}: only LoRA adapters that leave the base model as it is can be loaded; merge it")
    return replace(config, init_lora_weights=True, inference_mode=True)


def read_trained(path: Path) -> dict[str, Tensor]:
    """Tensors trained in full, by their names without peft. Any LoRA weights among them are the adapter's again."""
    return {
        name.removeprefix(PEFT_PREFIX).replace(".base_layer.", "."): tensor
        for name, tensor in read_tensors(path).items()
        if ".lora_" not in name
    }


def unfused_weights(modules: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    """Views of each expert's and router's weights, by the path of the linear layer that held them in transformers 4."""
    weights = {}
    for path, module in modules.items():
        own = {name: weight.data for name, weight in module.named_parameters(recurse=False)}
        if path.endswith(".mlp.gate"):
            weights[path] = own["weight"]
        elif path.endswith(".mlp.experts") and own.keys() == {"gate_up_proj", "down_proj"}:
            gate, up = own["gate_up_proj"].chunk(2, dim=1)
            for name, stacked in ("gate_proj", gate), ("up_proj", up), ("down_proj", own["down_proj"]):
                weights |= {f"{path}.{index}.{name}": weight for index, weight in enumerate(stacked)}
    return weights


def merge_lora(folder: Path, weights: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> None:
    """Changes `weights`, by their layers' saved paths, in place. `saved` must hold their LoRA tensors and no others."""
    config = read_config(folder)
    ranks = {path: _setting(config.rank_pattern, path, config.r) for path in weights}
    shapes: dict[str, tuple[int, ...]] = {}
    for path, weight in weights.items():
        rows, *columns = weight.shape
        ones, name = (1,) * (len(columns) - 1), f"{PEFT_PREFIX}{path}.lora_"
        shapes |= {f"{name}A.weight": (ranks[path], *columns), f"{name}B.weight": (rows, ranks[path], *ones)}
        if config.use_dora:
            shapes[f"{name}magnitude_vector"] = (1, rows, *ones) if ones else (rows,)
    check_fit(adapter_file(folder), {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}, saved)
    for path, weight in weights.items():
        if weight.element_size() == 1:
            raise InputError(f"{folder}: its weights for {path} cannot be merged into a quantized base")
        name, rank = f"{PEFT_PREFIX}{path}.lora_", ranks[path]
        down, up = (saved[f"{name}{side}.weight"].to(weight.device).float().flatten(1) for side in "AB")
        scale = _setting(config.alpha_pattern, path, config.lora_alpha) / (
            math.sqrt(rank) if config.use_rslora else rank
        )
        merged = weight.float().flatten(1).addmm(up, down, alpha=scale)
        if config.use_dora:
            merged *= saved[f"{name}magnitude_vector"].to(merged).view(-1, 1) / merged.norm(dim=1, keepdim=True)
        weight.copy_(merged.view(weight.shape))


def _setting(patterns: Mapping[str, int] | None, path: str, default: int) -> int:
    return patterns.get(get_pattern_key(list(patterns), path), default) if patterns else default


def in_installed_order(folder: Path, saved: dict[str, Tensor], modules: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    """peft 0.19 exchanged the roles of A and B on stacked experts, and does not convert the other form."""
    if _is_early(read_json_object(folder / ADAPTER_CONFIG_FILE).get("peft_version")) == _is_early(peft.__version__):
        return saved
    turned = {}
    for name, down in saved.items():
        path = name.removeprefix(PEFT_PREFIX).removesuffix(".lora_A.weight").removesuffix(".base_layer")
        if path.endswith(".experts") and path in modules and (other := name.replace("lora_A", "lora_B")) in saved:
            experts, up = len(next(modules[path].parameters())), saved[other]
            # A is [experts * rank, width], and B [width, rank * experts].
            turned[name] = up.unflatten(1, (-1, experts)).permute(2, 1, 0).flatten(0, 1)
            turned[other] = down.unflatten(0, (experts, -1)).permute(2, 1, 0).flatten(1)
    return saved | turned


def _is_early(version: object) -> bool:
    """Versions are recorded since the development builds that led to 0.18."""
    return not version or str(version).startswith(("0.17.", "0.18."))
