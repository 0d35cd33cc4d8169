"""Answers jobs with a transformers or peft model that is in the user's memory, in the user's process."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import transformers
from accelerate.utils import extract_model_from_parallel
from peft import PeftModel
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.integrations.fsdp import is_fsdp_managed_module

from avconflict.harness.base import registry
from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement, core_count
from avconflict.harness.media.helpers import Decoding, in_this_process
from avconflict.harness.model.in_memory import Live
from avconflict.harness.model.jobs import Job, Outcome

from .borrowing import attributes_restored, borrowed_process, evaluating
from .family import Family
from .packing import TOKENS_PER_BATCH
from .processed_family import ProcessedFamily
from .runner import RunningJob
from .tokens import Modality

# We call the language model itself, and these act only through peft's own forward pass.
NEEDS_PEFTS_FORWARD = ("is_prompt_learning", "is_adaption_prompt", "alora_invocation_tokens", "xlora_depth", "n_skills")
SHARDED = "the model's weights are sharded over processes; save it, and evaluate the folder"


@contextmanager
def adopted(given: Any, processor: Any, decoding: Decoding | None = None) -> Iterator[Live]:
    whole = _unwrapped(given)
    name, kind, model = type(whole).__name__, _family_of(whole), getattr(whole, "thinker", whole)
    if not isinstance(model, kind.model_class):
        raise InputError(f"{name} cannot generate text; pass the {kind.model_class.__name__}")
    if not isinstance(processor, kind.processor_class):
        found = "none was given" if processor is None else f"not a {type(processor).__name__}"
        raise InputError(f"{name} needs its {kind.processor_class.__name__} as processor=, {found}")
    modules = list(model.modules())
    configs = {id(c): c for module in modules if isinstance(c := vars(module).get("config"), PreTrainedConfig)}.values()
    with borrowed_process(), attributes_restored([*modules, *configs]), evaluating(modules), ExitStack() as undo:
        for config in configs:
            config.return_dict = True
        model.generation_config = whole.generation_config
        # accelerate's mixed precision wraps this one call, which would cover the towers and not the language model.
        model.forward = getattr(model, "_original_forward", model.forward)
        undo.callback(transformers.logging.set_verbosity, transformers.logging.get_verbosity())
        transformers.logging.set_verbosity_error()  # Both as for a model that we load.
        torch.backends.cuda.enable_cudnn_sdp(False)
        family = kind(model, copy.deepcopy(processor), name)  # Using a tokenizer resets its padding and truncation.
        if family.device.type not in TOKENS_PER_BATCH:
            raise InputError(f"{name} is on {family.device}; move it to one of {', '.join(TOKENS_PER_BATCH)}")
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        dtype = _half_precision_of_mixed(model)
        if dtype:
            undo.enter_context(torch.autocast(family.device.type, dtype, cache_enabled=False))
        run, precision = partial(_run, family, decoding), str(dtype or model.dtype).removeprefix("torch.")
        yield Live(whole.config.model_type, Modality.AUDIO in family.takes, run, precision, family.device.type)


def _unwrapped(given: Any) -> Any:
    """Adapters stay: peft puts them inside the transformers model."""
    model = given
    if isinstance(given, nn.Module):
        is_split = any(hasattr(weight, "ds_id") or hasattr(weight, "device_mesh") for weight in given.parameters())
        if is_split or any(map(is_fsdp_managed_module, given.modules())):
            raise InputError(SHARDED)
        model = extract_model_from_parallel(given, keep_torch_compile=False)
    if isinstance(model, PeftModel):
        if any(
            getattr(model.peft_config[a], need, None) for a in model.active_adapters for need in NEEDS_PEFTS_FORWARD
        ):
            raise InputError("the active adapter works only through peft's own forward pass, which is not supported")
        model = model.get_base_model()
    if not isinstance(model, PreTrainedModel):
        wanted = "a transformers or peft model, or an object with answer(clip, prompts)"
        raise InputError(f"the model must be {wanted}, not a {type(given).__name__}")
    return model


def _family_of(model: PreTrainedModel) -> type[ProcessedFamily]:
    name = model.config.model_type
    load = name in registry.names("families") and registry.load("families", name).load
    kind: type[ProcessedFamily] | None = getattr(load, "__self__", None)
    if kind is None:
        raise InputError(
            f"a {name!r} model cannot be evaluated in memory; Qwen-Omni, Gemma 4, SmolVLM2 and Video-LLaVA can. "
            "For mini or VideoLLaMA2, pass its folder; for another, an object with answer(clip, prompts)"
        )
    return kind


def _half_precision_of_mixed(model: nn.Module) -> torch.dtype | None:
    """Layers trained in float32 among frozen ones in half precision run only under autocast. LoRA's need none."""
    if not any(p.requires_grad and p.dtype == torch.float32 and "lora_" not in n for n, p in model.named_parameters()):
        return None
    halves = torch.float16, torch.bfloat16
    return next((p.dtype for p in model.parameters() if p.dtype in halves and not p.requires_grad), None)


def _run(family: Family, decoding: Decoding | None, job: Job) -> Outcome:
    outcome = Outcome()
    # A placement on the CPU decodes in threads, so that no helper process outlives the call.
    running = RunningJob(family, job, Placement(("cpu",), core_count()), outcome, decoding or in_this_process)
    running.read()
    running.answer(torch.no_grad)
    return outcome
