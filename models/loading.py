"""Loads a base model, with every tensor accounted for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers
from safetensors import SafetensorError
from torch import nn

from avconflict.harness.base import registry
from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement
from avconflict.harness.model.checkpoints import BaseWeights
from avconflict.harness.model.door import in_models
from avconflict.harness.model.embeds import HandedOver

from .adapter_layouts import Layout
from .family import Family
from .kernels.linear import use_onednn
from .kernels.norm import fuse_norms
from .kernels.patches import project_patches
from .kernels.rows import split_rows
from .quantized import quantized_options, settle
from .tensors import account_for_tensors
from .towers import LoadedTower


def load_family(base: BaseWeights, dtype: str, devices: Sequence[str], *, stock_kernels: bool = False) -> Family:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # cuDNN spends about 45 ms planning each new shape, and packed rows change shape all the time.
    torch.backends.cuda.enable_cudnn_sdp(stock_kernels)
    module = in_models("embeds.family") if isinstance(base, HandedOver) else registry.load("families", base.family)
    try:
        family: Family = module.load(base, getattr(torch, dtype), devices)
    except torch.OutOfMemoryError:
        advice = "try dtype bfloat16, or spread it over several GPUs with devices such as 0+1"
        raise InputError(f"{base.source}: does not fit in the memory of {'+'.join(devices)}; {advice}") from None
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{base.source}: cannot be loaded: {error}") from error
    if base.trained:
        family.adapters.change_base(base.trained, base.family)
    for part in vars(family).values():
        if isinstance(part, nn.Module):
            part.eval().requires_grad_(False)
            if not stock_kernels:
                use_onednn(part)
                split_rows(part)
                fuse_norms(part)
                project_patches(part)
    for name, tower in family.towers().items():
        code = type(family).__name__, registry.origin("families", base.family)
        family.loaded_towers[name] = LoadedTower(tower, code, dtype, family.device.type, stock_kernels)
    return family


def memory_of(_: None, placement: Placement) -> int:
    """The bytes of a replica's devices, used or not."""
    if placement.kind == "cuda":
        return sum(torch.cuda.get_device_properties(device).total_memory for device in set(placement.devices))
    return psutil.virtual_memory().total


def placed_on(devices: Sequence[str]) -> dict[str, Any]:
    """`from_pretrained` options for one device, or to spread the layers evenly over several GPUs and no others."""
    if len(set(devices)) == 1:
        return {"device_map": devices[0]}
    indices = [torch.device(device).index for device in devices]
    return {"device_map": "balanced", "max_memory": {index: torch.cuda.mem_get_info(index)[0] for index in indices}}


def load_pretrained(
    kind: Any,
    folder: Path,
    dtype: torch.dtype,
    devices: Sequence[str],
    unused: Sequence[str] = (),
    layouts: Sequence[Layout] = (),
    **options: Any,
) -> Any:
    """`from_pretrained`, straight to the devices, failing where that would only warn, except on `unused` parts."""
    is_read = "state_dict" in options  # Then `folder` only names the weights in messages.
    quantized = {} if is_read else quantized_options(kind, folder, devices[0], layouts)
    model, report = kind.from_pretrained(
        None if is_read else folder,
        dtype=dtype,
        use_safetensors=True,
        use_kernels=False,
        output_loading_info=True,
        **placed_on(devices),
        **quantized,
        **options,
    )
    if {"cpu", "disk"} & set(getattr(model, "hf_device_map", {}).values()) and len(set(devices)) > 1:
        raise torch.OutOfMemoryError  # transformers would go on, with the rest of the weights read from disk each time.
    unexpected = [name for name in report["unexpected_keys"] if name.partition(".")[0] not in unused]
    account_for_tensors(folder, report["missing_keys"], unexpected)
    if quantized:
        settle(model, dtype)
    return model
