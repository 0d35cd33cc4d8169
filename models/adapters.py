"""Several peft adapters on one loaded model, one in use at a time."""

from pathlib import Path
from typing import cast

from peft import LoraConfig, LoraModel, PeftConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor
from transformers import PreTrainedModel

from avconflict.harness.errors import InputError
from avconflict.models.tensors import check_fit, read_tensors

WEIGHTS_FILE = "adapter_model.safetensors"


class Adapters:
    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._wrapper: PeftModel | None = None
        self._names: dict[Path, str] = {}

    def use(self, folder: Path | None) -> None:
        if folder is not None and folder not in self._names:
            self._load(folder)
        if self._wrapper is None:
            return
        lora = cast(LoraModel, self._wrapper.base_model)
        if folder is None:
            lora.disable_adapter_layers()
        else:
            lora.enable_adapter_layers()
            self._wrapper.set_adapter(self._names[folder], inference_mode=True)

    def add(self, folder: Path, config: PeftConfig) -> PeftModel:
        """A fresh adapter, known from now on by `folder`."""
        name = self._names[folder] = f"variant_{len(self._names)}"
        if self._wrapper is None:
            self._wrapper = PeftModel(self._model, config, name)
        else:
            self._wrapper.add_adapter(name, config)
        self._wrapper.eval()
        return self._wrapper

    def config(self, folder: Path) -> PeftConfig:
        assert self._wrapper is not None
        return self._wrapper.peft_config[self._names[folder]]

    def state(self, folder: Path) -> dict[str, Tensor]:
        """The adapter's tensors under peft's on-disk names."""
        return get_peft_model_state_dict(self._wrapper, adapter_name=self._names[folder], save_embedding_layers=False)

    def _load(self, folder: Path) -> None:
        config = PeftConfig.from_pretrained(str(folder))
        # These write into the base weights, which other variants share.
        if not isinstance(config, LoraConfig) or config.bias != "none" or config.layer_replication:
            raise InputError(f"{folder}: only LoRA adapters that leave the base model as it is can be loaded; merge it")
        weights = read_tensors(folder / WEIGHTS_FILE)
        wrapper = self.add(folder, config)
        check_fit(folder / WEIGHTS_FILE, self.state(folder), weights)
        set_peft_model_state_dict(wrapper, weights, self._names[folder])
