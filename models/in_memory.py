"""Answers jobs with a model that is in the user's memory, in the user's process."""

import copy
import gc
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import extract_model_from_parallel
from peft import PeftModel
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.integrations.fsdp import is_fsdp_managed_module

from avconflict.harness.base import registry
from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement, core_count
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.model.descriptions import Description
from avconflict.harness.model.external import PYTHON, External
from avconflict.harness.model.jobs import Job, Outcome

from .borrowing import attributes_restored, borrowed_process, evaluating
from .external.interface import ClipFailed
from .external.runner import RunningModel, description_of
from .family import Family
from .packing import TOKENS_PER_BATCH
from .runner import RunningJob
from .tokens import Modality
from .transformers_family import TransformersFamily

# We call the language model itself, and these act only through peft's own forward pass.
NEEDS_PEFTS_FORWARD = ("is_prompt_learning", "is_adaption_prompt", "alora_invocation_tokens", "xlora_depth", "n_skills")


@dataclass(frozen=True)
class Live:
    family: str
    hears: bool
    run: Callable[[Job], Outcome]
    dtype: str | None = None
    device_kind: str | None = None
    description: Description | None = None
    """Only for an object that returns text, whose dtype and device are not known."""


def adopted(model: Any, processor: Any = None) -> AbstractContextManager[Live]:
    """The model must not be changed within the block. After it, the model and the process are as they were."""
    if isinstance(model, type) or not callable(getattr(model, "answer", None)):
        return _transformers_model(model, processor)
    if processor is not None:
        raise InputError(f"{type(model).__name__} has answer(clip, prompts), so it takes no processor")
    return _text_model(model)


@contextmanager
def _transformers_model(given: Any, processor: Any) -> Iterator[Live]:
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
        torch.backends.cuda.enable_cudnn_sdp(False)  # As for a model that we load.
        family = kind(model, copy.deepcopy(processor), name)  # Using a tokenizer resets its padding and truncation.
        if family.device.type not in TOKENS_PER_BATCH:
            raise InputError(f"{name} is on {family.device}; move it to one of {', '.join(TOKENS_PER_BATCH)}")
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        dtype = _half_precision_of_mixed(model)
        if dtype:
            undo.enter_context(torch.autocast(family.device.type, dtype, cache_enabled=False))
        readers = ThreadPoolExecutor(core_count())
        undo.callback(readers.shutdown, wait=False, cancel_futures=True)
        run, precision = partial(_run, family, readers), str(dtype or model.dtype).removeprefix("torch.")
        yield Live(whole.config.model_type, Modality.AUDIO in family.takes, run, precision, family.device.type)


def _unwrapped(given: Any) -> Any:
    """Adapters stay: peft puts them inside the transformers model."""
    model = given
    if isinstance(given, nn.Module):
        if any(map(is_fsdp_managed_module, given.modules())) or any(hasattr(p, "ds_id") for p in given.parameters()):
            raise InputError("the model's weights are sharded over processes; save it and pass the folder")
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


def _family_of(model: PreTrainedModel) -> type[TransformersFamily]:
    name = model.config.model_type
    load = name in registry.names("families") and registry.load("families", name).load
    kind: type[TransformersFamily] | None = getattr(load, "__self__", None)
    if kind is None:
        raise InputError(
            f"a {name!r} model cannot be evaluated in memory; Qwen2.5-Omni, Qwen3-Omni, Gemma 4 and Video-LLaVA can. "
            "For mini or VideoLLaMA2, pass its folder; for another, an object with answer(clip, prompts)"
        )
    return kind


def _half_precision_of_mixed(model: nn.Module) -> torch.dtype | None:
    """Layers trained in float32 among frozen ones in half precision run only under autocast. LoRA's need none."""
    if not any(p.requires_grad and p.dtype == torch.float32 and "lora_" not in n for n, p in model.named_parameters()):
        return None
    halves = torch.float16, torch.bfloat16
    return next((p.dtype for p in model.parameters() if p.dtype in halves and not p.requires_grad), None)


def _run(family: Family, readers: Executor, job: Job) -> Outcome:
    outcome = Outcome()
    # A placement on the CPU decodes in threads, so that no helper process outlives the call.
    running = RunningJob(family, job, Placement(("cpu",), 1), outcome)
    running.read(readers)
    running.answer(torch.no_grad)
    return outcome


@contextmanager
def _text_model(model: Any) -> Iterator[Live]:
    running = _RunningObject(model)
    # Its networks may be anywhere: in an attribute, a closure or a notebook's globals.
    modules = [held for held in gc.get_objects() if issubclass(type(held), nn.Module) and "training" in vars(held)]
    with borrowed_process(), evaluating(modules):
        yield Live(PYTHON, running.description.hears, running.run, description=running.description)


class _Guarded:
    """An exception fails one clip. It names no `weights`, since files say nothing of a model in memory."""

    def __init__(self, model: Any) -> None:
        self._model, self.hears, self.optional = model, getattr(model, "hears", True), getattr(model, "optional", ())

    def answer(self, clip: Clip, prompts: list[Prompt]) -> Any:
        try:
            return self._model.answer(clip, prompts)
        except Exception as error:
            raise ClipFailed(f"{type(error).__name__}: {error}") from error


class _RunningObject(RunningModel):
    def __init__(self, model: Any) -> None:
        self._name, self._model = type(model).__name__, _Guarded(model)
        self._failures, self._has_answered = 0, False
        self.description = description_of(External(PYTHON, self._name, (), Path.cwd()), self._model, 0)

    def run(self, job: Job) -> Outcome:
        return Outcome({key: reply for wanted in job.clips for key, reply in self.answer(wanted, job.inputs).items()})
