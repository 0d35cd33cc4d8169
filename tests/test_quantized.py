"""Quantized checkpoints. The tests of real ones run where their library is installed."""

import json
import shutil
import sys
from contextlib import contextmanager

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from support.families import QUESTIONS, assert_close, differ, load, our_logits
from support.made_up import write_json
from support.stock import stock_inputs, stock_logits, stock_model
from test_adapters import write_adapter
from transformers.utils import import_utils

from avconflict.harness.base.errors import InputError
from avconflict.models.adapters import Adapters
from avconflict.models.kernels.linear import use_onednn

WHOLE_BYTES = {"num_bits": 8, "type": "int", "strategy": "channel"}
PACKED = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "quantization_status": "compressed",
    "config_groups": {"all": {"targets": ["Linear"], "weights": WHOLE_BYTES, "format": "int-quantized"}},
    "ignore": ["thinker.lm_head", "re:thinker.visual.*", "re:thinker.audio_tower.*"],
}
FOUR_BITS = {"quant_method": "bitsandbytes", "load_in_4bit": True, "llm_int8_skip_modules": ["thinker.visual"]}


def with_settings(source, folder, settings):
    shutil.copytree(source, folder)
    write_json(
        folder / "config.json", json.loads((source / "config.json").read_text()) | {"quantization_config": settings}
    )
    return folder


@contextmanager
def hidden(library):
    """As if it were not installed. transformers remembers what it has found."""
    module = library.replace("-", "_")
    forget = getattr(import_utils, f"is_{module}_available").cache_clear
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, module, None)
            forget()
            yield
    finally:
        forget()


@pytest.mark.parametrize(
    ("name", "settings", "library"),
    [
        ("qwen2.5", FOUR_BITS, "bitsandbytes"),
        ("gemma", {"load_in_8bit": True}, "bitsandbytes"),
        ("qwen3", PACKED, "compressed-tensors"),
        ("qwen2.5", {"quant_method": "awq", "bits": 4}, "gptqmodel"),
        ("llava", {"quant_method": "gptq", "bits": 4}, "gptqmodel"),
    ],
)
def test_a_missing_library_is_named_in_one_line(name, settings, library, folders, tmp_path):
    folder = with_settings(folders(name), tmp_path / "model", settings)
    with hidden(library), pytest.raises(InputError, match=rf"^[^\n]*: is quantized, and needs {library}[^\n]*$"):
        load(folder)


def test_an_unknown_quantization_is_not_passed_over(folders, tmp_path):
    with pytest.raises(InputError, match="does not know its kind of quantization"):
        load(with_settings(folders("qwen2.5"), tmp_path / "model", {"quant_method": "new"}))


def test_a_layer_that_a_quantizer_took_over_is_left_alone():
    subclassed, patched = type("Packed", (torch.nn.Linear,), {})(4, 4), torch.nn.Linear(4, 4)
    patched.forward = patched.forward
    use_onednn(torch.nn.Sequential(subclassed, patched))
    assert type(patched) is torch.nn.Linear and type(subclassed).__name__ == "Packed"
    assert patched.weight.is_contiguous() and subclassed.weight.is_contiguous()


def test_a_trained_tower_is_not_rounded_into_a_quantized_one(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False))
    model[0].weight = torch.nn.Parameter(torch.ones(2, 2, dtype=torch.int8), requires_grad=False)
    save_file({"0.weight": torch.full((2, 2), 0.3)}, tmp_path / "vit.safetensors")
    with pytest.raises(InputError, match=r"0\.weight is quantized in the base"):
        Adapters(model).change_base(tmp_path, "qwen2_5_omni")


def to_eight_bits(weight):
    scale = weight.abs().amax(1, keepdim=True) / 127
    values = (weight / scale).round()
    return {"": values.to(torch.int8), "_scale": scale}, values * scale


def to_four_bits(weight):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    values, state = quantize_4bit(weight)
    return {"": values} | {f".{name}": t for name, t in state.as_dict(packed=True).items()}, dequantize_4bit(
        values, state
    )


@pytest.mark.parametrize(
    ("library", "settings", "quantize"),
    [("compressed_tensors", PACKED, to_eight_bits), ("bitsandbytes", FOUR_BITS, to_four_bits)],
    ids=["compressed-tensors", "bitsandbytes"],
)
def test_it_equals_its_weights_unpacked_with_and_without_an_adapter(
    library, settings, quantize, folders, uneven_clip, tmp_path
):
    """Under the makers' names, and with the other tensors in half precision."""
    pytest.importorskip(library)
    folder = with_settings(folders("qwen2.5"), tmp_path / "quantized", settings)
    plain = shutil.copytree(folders("qwen2.5"), tmp_path / "plain")
    packed = {name: tensor.half() for name, tensor in load_file(plain / "model.safetensors").items()}
    unpacked = {name: tensor.float() for name, tensor in packed.items()}
    for name in [name for name in packed if name.startswith("thinker.model.") and name.endswith("_proj.weight")]:
        parts, unpacked[name] = quantize(unpacked[name])
        packed |= {name + ending: part for ending, part in parts.items()}
    save_file(packed, folder / "model.safetensors", {"format": "pt"})
    save_file(unpacked, plain / "model.safetensors", {"format": "pt"})

    family, inputs = load(folder), stock_inputs("qwen2.5", plain, uneven_clip, QUESTIONS[0])
    (alone,) = our_logits(family, [uneven_clip])
    assert_close(alone, stock_logits(stock_model("qwen2.5", plain), inputs))
    adapter = write_adapter("qwen2.5", plain, tmp_path / "adapter", target_modules=["q_proj", "down_proj"])
    (tuned,) = our_logits(family, [uneven_clip], variant=adapter)
    assert_close(tuned, stock_logits(PeftModel.from_pretrained(stock_model("qwen2.5", plain), adapter), inputs))
    assert differ(tuned, alone) and torch.equal(our_logits(family, [uneven_clip])[0], alone)
