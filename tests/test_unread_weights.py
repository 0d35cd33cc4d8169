"""Any weights in a model's folder are loaded, or it is refused."""

import json

import pytest
import torch
from peft import PeftModel
from safetensors.torch import save_file
from support.families import CLIP, QUESTIONS, assert_close, differ, load, our_logits
from support.stock import stock_inputs, stock_logits, stock_model
from support.tiny_omni import makers_name, write_qwen25_omni
from test_adapters import write_adapter

from avconflict.harness.base.errors import InputError
from avconflict.harness.model.checkpoints import Checkpoint, find_checkpoint

STATE = "optimizer.pt optimizer.bin scheduler.pt scaler.pt rng_state.pth rng_state_3.pth training_args.bin"
STRAY = "extra.safetensors non_lora_trainables.bin mm_projector.bin head.pt ema.pth last.ckpt connector.safetensors"


@pytest.fixture(scope="module")
def omni(tmp_path_factory):
    return write_qwen25_omni(tmp_path_factory.mktemp("omni"))


def hollow(folder, names, config_name="config.json", **config):
    folder.mkdir(exist_ok=True)
    (folder / config_name).write_text(json.dumps(config))
    for name in names.split():
        (folder / name).touch()
    return folder


@pytest.fixture
def base(tmp_path):
    copies = "pytorch_model-00001-of-00002.bin model.fp32.safetensors ._model.safetensors"
    return hollow(tmp_path / "base", f"model.safetensors spk_dict.pt {copies} {STATE}", model_type="qwen2_5_omni")


@pytest.fixture
def adapter(base, tmp_path):
    names = f"adapter_model.safetensors adapter_model.bin {STATE}"
    return hollow(tmp_path / "adapter", names, "adapter_config.json", base_model_name_or_path=str(base))


@pytest.mark.parametrize("name", STRAY.split())
def test_weights_that_would_be_ignored_are_named(base, adapter, name):
    assert find_checkpoint(str(adapter)) == Checkpoint(find_checkpoint(str(base)).base, adapter)
    for folder in (adapter, base):
        (folder / name).touch()
        with pytest.raises(InputError, match=f"{folder}: the weights in {name} would not be loaded"):
            find_checkpoint(str(adapter))


def test_a_save_beside_an_earlier_ones_shards_is_refused(base):
    (base / "model.safetensors.index.json").write_text('{"weight_map": {"a": "model-1.safetensors"}}')
    find_checkpoint(str(base))
    (base / "model-1.safetensors").touch()
    with pytest.raises(InputError, match=r"in model\.safetensors would"):
        find_checkpoint(str(base))


def test_videollama2s_side_outputs_are_let_through_but_not_trained_towers(base, adapter):
    tower = hollow(base / "siglip", "model.safetensors")
    hollow(base, "audio_tower.bin mm_projector_a.bin", model_type="videollama2_qwen2", mm_vision_tower=str(tower))
    assert find_checkpoint(str(adapter)).base.family == "videollama2_qwen2"
    (adapter / "vit.safetensors").touch()
    with pytest.raises(InputError, match=r"in vit\.safetensors would"):
        find_checkpoint(str(adapter))


def test_trained_towers_get_a_base_and_keys_of_their_own(base, adapter):
    (adapter / "vit.safetensors").touch()
    tuned, ignoring = find_checkpoint(str(adapter)), Checkpoint(find_checkpoint(str(base)).base, adapter)
    digests = {path: path.name for path in tuned.files}
    assert tuned.base != ignoring.base and tuned.fingerprint(digests) != ignoring.fingerprint(digests)


@pytest.mark.parametrize("rename", [str, lambda name: f"thinker.{makers_name(name)}"], ids=["today", "ms-swift"])
def test_trained_towers_equal_those_put_in_by_hand(omni, tmp_path, rename):
    adapter = write_adapter("qwen2.5", omni, tmp_path, target_modules=r".*language_model.*q_proj")
    (without,) = our_logits(load(adapter), [CLIP], variant=adapter)
    model, towers = stock_model("qwen2.5", omni), {}
    for name, weight in model.named_parameters():
        if "visual." in name or "audio_tower." in name:
            weight.data += 0.05 * torch.randn_like(weight)
            towers[f"base_model.model.{rename(name)}"] = weight.data
    save_file(towers, adapter / "vit.safetensors")
    expected = stock_logits(
        PeftModel.from_pretrained(model, adapter), stock_inputs("qwen2.5", omni, CLIP, QUESTIONS[0])
    )
    assert_close(our_logits(load(adapter), [CLIP], variant=adapter)[0], expected)
    assert differ(without, expected)

    for wrong, cause in ({"visual.absent": torch.ones(1)}, "unused"), ({min(towers): torch.ones(1)}, "has shape"):
        save_file(towers | wrong, adapter / "vit.safetensors")
        with pytest.raises(InputError, match=rf"(?s)vit\.safetensors: .*{cause}"):
            load(adapter)


@pytest.mark.parametrize("listing", [None, ["model.safetensors"], {"a": ["model.safetensors"]}])
def test_an_index_of_another_form_is_named(base, listing):
    (base / "model.safetensors.index.json").write_text(json.dumps({"weight_map": listing}))
    with pytest.raises(InputError, match=r"model\.safetensors\.index\.json: weight_map"):
        find_checkpoint(str(base))
