"""Several peft adapters on one loaded model, one in use at a time.

peft works by swapping modules for wrappers. Each adapter has wrappers of its own around the same base modules, and
only those of the one in use are in the model, so that adapters cannot affect one another.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor, nn
from transformers import PreTrainedModel

from avconflict.harness.base.errors import InputError
from avconflict.harness.model.unread_weights import ADAPTER_FILE

from .adapter_layouts import PEFT_PREFIX, Layout, Translation, best_translation
from .tensors import account_for_tensors, check_fit, read_tensors

# Others, such as PiSSA and OLoRA, rewrite the base weights, which variants share.
PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
# These change the base model too, or work only through peft's own forward pass.
REFUSED_SETTINGS = ("layer_replication", "kasa_config", "arrow_config", "alora_invocation_tokens")

_Slot = tuple[nn.Module, str]
"""A module, and the name of one of its children."""


@dataclass
class _Adapter:
    peft: PeftModel
    wrappers: dict[_Slot, nn.Module]


class Adapters:
    def __init__(self, model: PreTrainedModel, layouts: Sequence[Layout] = ()) -> None:
        self._model, self._layouts = model, layouts
        self._modules = dict(model.named_modules())
        self._weights = dict(model.named_parameters(remove_duplicate=False))
        self._stock = {
            (parent, name): child for parent in self._modules.values() for name, child in parent.named_children()
        }
        self._loaded: dict[Path, _Adapter] = {}
        self._in_use: Path | None = None

    def use(self, folder: Path | None) -> None:
        if folder is not None and folder not in self._loaded:
            self._load(folder)
        if self._in_use is not None:
            _install({slot: self._stock[slot] for slot in self._loaded[self._in_use].wrappers})
        if folder is not None:
            _install(self._loaded[folder].wrappers)
        self._in_use = folder

    def add(self, folder: Path, config: PeftConfig) -> PeftModel:
        """A fresh adapter, in use and known from now on by `folder`."""
        self.use(None)
        try:
            peft = PeftModel(self._model, config).eval()
            wrappers = {slot: getattr(*slot) for slot, child in self._stock.items() if getattr(*slot) is not child}
            # Left on the model, this would be shared with the next adapter.
            peft.base_model.peft_config = vars(self._model).pop("peft_config")
        finally:
            _install(self._stock)
        self._loaded[folder] = _Adapter(peft, wrappers)
        self.use(folder)
        return peft

    def config(self, folder: Path) -> PeftConfig:
        return self._loaded[folder].peft.active_peft_config

    def state(self, folder: Path) -> dict[str, Tensor]:
        """The adapter's tensors under peft's on-disk names."""
        previous = self._in_use
        self.use(folder)
        try:
            return get_peft_model_state_dict(self._loaded[folder].peft, save_embedding_layers=False)
        finally:
            self.use(previous)

    def reaches_outside(self, parts: Sequence[nn.Module], folder: Path) -> bool:
        """Whether the adapter changes anything but these parts of the stock model. Safe in any thread."""
        paths = tuple(f"{PEFT_PREFIX}{path}." for path, module in self._modules.items() if module in parts)
        weights, _ = self._read(folder / ADAPTER_FILE)
        return not all(name.startswith(paths) for name in weights)

    def overwrite_base(self, path: Path) -> None:
        """Puts in tensors that were trained in full and saved under peft's names. Call it before any adapter loads."""
        trained, _ = self._read(path)
        stock = {PEFT_PREFIX + name: tensor for name, tensor in self._model.state_dict().items()}
        check_fit(path, {name: stock[name] for name in trained.keys() & stock.keys()}, trained)
        for name, tensor in trained.items():
            stock[name].copy_(tensor)

    def _read(self, path: Path) -> tuple[dict[str, Tensor], Translation]:
        saved = read_tensors(path)
        translation = best_translation(self._layouts, [*filter(None, self._modules), *self._weights], saved)
        return {name: saved[old] for old, name in translation.names(saved).items()}, translation

    def _load(self, folder: Path) -> None:
        weights, translation = self._read(folder / ADAPTER_FILE)
        weights = {name: tensor for name, tensor in weights.items() if not self._is_copy_of_base(name, tensor)}
        try:
            peft = self.add(folder, translation.config(_read_config(folder)))
            check_fit(folder / ADAPTER_FILE, self.state(folder), weights)
            report: Any = set_peft_model_state_dict(peft, weights)
            account_for_tensors(folder / ADAPTER_FILE, (), report.unexpected_keys)
        except BaseException as error:
            self.use(None)
            self._loaded.pop(folder, None)
            if isinstance(error, ValueError | TypeError) and not isinstance(error, InputError):
                raise InputError(f"{folder}: the adapter cannot be loaded: {error}") from error
            raise

    def _is_copy_of_base(self, name: str, tensor: Tensor) -> bool:
        """peft saves the embeddings and the head along with an adapter that targets them."""
        weight = self._weights.get(name.removeprefix(PEFT_PREFIX).replace(".base_layer.", "."))
        if ".base_layer." not in name or weight is None:
            return False
        return torch.equal(tensor.to(weight), weight) or torch.equal(weight.to(tensor), tensor)


def _install(children: dict[_Slot, nn.Module]) -> None:
    for (parent, name), child in children.items():
        parent.add_module(name, child)


def _read_config(folder: Path) -> LoraConfig:
    config = PeftConfig.from_pretrained(str(folder))
    if (
        not isinstance(config, LoraConfig)
        or config.bias != "none"
        or config.init_lora_weights not in PLAIN_INITIALISATIONS
        or any(getattr(config, setting) for setting in REFUSED_SETTINGS)
    ):
        raise InputError(f"{folder}: only LoRA adapters that leave the base model as it is can be loaded; merge it")
    return replace(config, init_lora_weights=True, inference_mode=True)
