"""Several peft adapters on one loaded model, one in use at a time.

peft works by swapping modules for wrappers. Each adapter has wrappers of its own around the same base modules, and
only those of the one in use are in the model, so that adapters cannot affect one another.
"""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor, nn
from transformers import PreTrainedModel

from avconflict.harness.base.errors import InputError
from avconflict.harness.model.jobs import VARIANTS_AT_ONCE
from avconflict.harness.model.trained_parts import UNFUSED, has_unfused_experts, trained_files
from avconflict.harness.model.unread_weights import adapter_file

from .adapter_files import in_installed_order, merge_lora, read_config, read_trained, unfused_weights
from .adapter_layouts import PEFT_PREFIX, Layout, Translation, best_translation, is_target
from .tensors import account_for_tensors, check_fit, read_tensors

_Slot = tuple[nn.Module, str]
"""A module, and the name of one of its children."""


class Adapters:
    def __init__(self, model: PreTrainedModel, layouts: Sequence[Layout] = ()) -> None:
        self._model, self._layouts = model, layouts
        self._modules = dict(model.named_modules())
        self._weights = dict(model.named_parameters(remove_duplicate=False))
        self._paths = [*filter(None, self._modules), *self._weights]
        self._stock = {
            (parent, name): child for parent in self._modules.values() for name, child in parent.named_children()
        }
        self._pefts: dict[Path, PeftModel] = {}
        self._wrappers: dict[Path, dict[_Slot, nn.Module]] = {}
        self._from_disk: list[Path] = []
        """Only these can be loaded again, and so be dropped. The one used longest ago is first."""
        self._in_use: Path | None = None
        self._skipped: list[str] = []

    def skip(self, pattern: str) -> None:
        """Passes over the tensors whose names hold it: they play no part in an answer, or are loaded elsewhere."""
        self._skipped.append(pattern)

    def use(self, folder: Path | None) -> None:
        if folder is not None and folder not in self._wrappers:
            if len(self._from_disk) == VARIANTS_AT_ONCE:
                self._drop(self._from_disk[0])
            self._load(folder)
            self._from_disk.append(folder)
        self._from_disk.sort(key=lambda own: own == folder)
        if self._in_use is not None:
            _install({slot: self._stock[slot] for slot in self._wrappers[self._in_use]})
        if folder is not None:
            _install(self._wrappers[folder])
        self._in_use = folder

    def add(self, folder: Path, config: PeftConfig) -> PeftModel:
        """A fresh adapter, in use and known from now on by `folder`. It is never dropped."""
        self._drop(folder)
        try:
            peft = PeftModel(self._model, config).eval()
            wrappers = {slot: getattr(*slot) for slot, child in self._stock.items() if getattr(*slot) is not child}
            # Left on the model, this would be shared with the next adapter.
            peft.base_model.peft_config = vars(self._model).pop("peft_config")
        finally:
            _install(self._stock)
        self._pefts[folder], self._wrappers[folder] = peft, wrappers
        self.use(folder)
        return peft

    def copy(self, source: Path, folder: Path) -> None:
        """Of one that is loaded, as `add` gives a fresh one."""
        if source not in self._pefts:
            raise InputError(f"{source}: changes nothing that plays a part in an answer, so it cannot be trained on")
        state = self.state(source)
        set_peft_model_state_dict(self.add(folder, deepcopy(self._pefts[source].active_peft_config)), state)

    def published(self, folder: Path) -> tuple[PeftConfig, dict[str, Tensor]]:
        """Its config and tensors, under the paths that both peft and vLLM read."""
        config: Any = self._pefts[folder].active_peft_config
        layout = next((layout for layout in self._layouts if layout.is_published), None)
        # peft finds a module that was saved whole only under today's path, and vLLM takes no such adapter.
        if not layout or config.modules_to_save or config.trainable_token_indices:
            return config, self.state(folder)
        return Translation(layout, self._paths).saved_config(config, self._modules), {
            PEFT_PREFIX + layout.saved_path(name.removeprefix(PEFT_PREFIX)): tensor
            for name, tensor in self.state(folder).items()
        }

    def state(self, folder: Path) -> dict[str, Tensor]:
        """The adapter's tensors under peft's on-disk names."""
        previous = self._in_use
        self.use(folder)
        try:
            return get_peft_model_state_dict(self._pefts[folder], save_embedding_layers=False)
        finally:
            self.use(previous)

    def reaches_outside(self, parts: Sequence[nn.Module], folder: Path) -> bool:
        """Whether the adapter changes anything but these parts of the stock model. Safe in any thread."""
        paths = tuple(f"{PEFT_PREFIX}{path}." for path, module in self._modules.items() if module in parts)
        weights, _ = self._translated(read_tensors(adapter_file(folder)))
        return not all(name.startswith(paths) for name in weights)

    def change_base(self, folder: Path, family: str) -> None:
        """Puts in what was trained in full, and merges what peft cannot wrap. Call it before any adapter loads."""
        for path in trained_files(folder, family):
            trained, _ = self._translated({PEFT_PREFIX + name: tensor for name, tensor in read_trained(path).items()})
            stock = {PEFT_PREFIX + name: tensor for name, tensor in self._model.state_dict().items()}
            check_fit(path, {name: stock[name] for name in trained.keys() & stock.keys()}, trained)
            for name, tensor in trained.items():
                if stock[name].element_size() == 1 and tensor.element_size() > 1:
                    raise InputError(f"{path}: {name} is quantized in the base, so it cannot be replaced")
                stock[name].copy_(tensor)
        if has_unfused_experts(folder, family):
            saved, config = read_tensors(adapter_file(folder)), read_config(folder)
            translation = self._translation(saved)
            weights = {translation.saved_path(path): weight for path, weight in unfused_weights(self._modules).items()}
            targets = {path: weight for path, weight in weights.items() if is_target(config, path)}
            merge_lora(
                folder, targets, {name: saved[name] for name in translation.names(saved) if UNFUSED.search(name)}
            )
            self.skip(UNFUSED.pattern)

    def _translation(self, saved: Mapping[str, Tensor]) -> Translation:
        return best_translation(self._layouts, self._paths, saved)

    def _translated(self, saved: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Translation]:
        translation = self._translation(saved)
        names = translation.names(saved).items()
        return {name: saved[old] for old, name in names if not self._is_skipped(name)}, translation

    def _is_skipped(self, name: str) -> bool:
        return any(re.search(pattern, name) for pattern in self._skipped)

    def _load(self, folder: Path) -> None:
        path = adapter_file(folder)
        weights, translation = self._translated(saved := read_tensors(path))
        weights = {name: tensor for name, tensor in weights.items() if not self._is_copy_of_base(name, tensor)}
        if not weights and any(map(self._is_skipped, saved)):
            self._wrappers[folder] = {}
            return
        try:
            modules = {name for name in self._modules if not self._is_skipped(f"{PEFT_PREFIX}{name}.")}
            peft = self.add(folder, translation.config(read_config(folder), modules))
            weights = in_installed_order(folder, weights, self._modules)
            check_fit(path, self.state(folder), weights)
            report: Any = set_peft_model_state_dict(peft, weights)
            account_for_tensors(path, (), report.unexpected_keys)
        except BaseException as error:
            self._drop(folder)
            if isinstance(error, ValueError | TypeError):
                raise InputError(f"{folder}: the adapter cannot be loaded: {error}") from error
            raise

    def _drop(self, folder: Path) -> None:
        """Leaves the stock model in use."""
        self.use(None)
        self._wrappers.pop(folder, None)
        self._pefts.pop(folder, None)
        self._from_disk = [own for own in self._from_disk if own != folder]

    def _is_copy_of_base(self, name: str, tensor: Tensor) -> bool:
        """peft saves the embeddings and the head along with an adapter that targets them."""
        weight = self._weights.get(name.removeprefix(PEFT_PREFIX).replace(".base_layer.", "."))
        if ".base_layer." not in name or weight is None:
            return False
        return torch.equal(tensor.to(weight), weight) or torch.equal(weight.to(tensor), tensor)


def _install(children: dict[_Slot, nn.Module]) -> None:
    for (parent, name), child in children.items():
        parent.add_module(name, child)
