"""LoRA adapters as peft saves them."""

import json
import shutil
import weakref

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from support.families import QUESTIONS, assert_close, differ, edit_tensors, keys_of, load, our_logits, without
from support.running import suite_here
from support.stock import stock_inputs, stock_logits, stock_model
from support.tiny_omni import makers_name, regrouped_name
from support.tiny_video_llava import published_name

from avconflict.harness.base.errors import InputError
from avconflict.models.adapters import Adapters


def write_adapter(name, base, folder, **settings):
    torch.manual_seed(1)
    model = get_peft_model(stock_model(name, base), LoraConfig(r=2, lora_alpha=4, **settings))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder


def stock_adapter_logits(name, base, adapter, path):
    model = PeftModel.from_pretrained(stock_model(name, base), adapter)
    return stock_logits(model, stock_inputs(name, base, path, QUESTIONS[0]))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen3", {"target_modules": ["q_proj", "qkv"]}),
        ("qwen3", {"target_modules": ["v_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}),
        ("gemma", {"target_modules": r".*(language_model.*q_proj|q_proj\.linear)"}),
        ("llava", {"target_modules": ["v_proj", "lm_head", "embed_tokens"], "use_rslora": True}),
    ],
)
def test_an_adapter_equals_stock_peft(name, settings, folders, families, uneven_clip, tmp_path):
    adapter = write_adapter(name, folders(name), tmp_path, **settings)
    (ours,) = our_logits(families(name), [uneven_clip], variant=adapter)
    assert_close(ours, stock_adapter_logits(name, folders(name), adapter, uneven_clip))
    assert differ(ours, our_logits(families(name), [uneven_clip])[0])


@pytest.mark.parametrize(
    ("name", "rename"),
    [
        ("qwen2.5", makers_name),
        ("qwen2.5", regrouped_name),
        ("qwen2.5", lambda path: f"thinker.{regrouped_name(path)}"),
        ("qwen2.5", lambda path: f"thinker.{makers_name(path)}"),
        ("llava", lambda path: path.replace("_tower.", "_tower.vision_model.")),
        ("llava", published_name),
    ],
)
def test_an_adapter_saved_under_other_paths_gives_the_same(name, rename, folders, families, uneven_clip, tmp_path):
    paths = dict(families(name).model.named_modules())
    (special,) = (path for path in paths if path.endswith("model.layers.1.self_attn.q_proj"))
    settings = {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]}
    patterns = {"rank_pattern": {special: 3}, "alpha_pattern": {special: 9}}
    adapter = write_adapter(name, folders(name), tmp_path, **settings, **patterns)
    expected = stock_adapter_logits(name, folders(name), adapter, uneven_clip)

    prefix, weights, config = (
        "base_model.model.",
        adapter / "adapter_model.safetensors",
        adapter / "adapter_config.json",
    )
    talker = {f"{prefix}talker.q_proj.lora_A.weight": torch.ones(1)} if "thinker" in rename(special) else {}
    edit_tensors(weights, lambda old: {prefix + rename(key.removeprefix(prefix)): old[key] for key in old} | talker)
    config.write_text(config.read_text().replace(special, rename(special)))
    assert_close(our_logits(families(name), [uneven_clip], variant=adapter)[0], expected)


def test_adapters_on_one_base_do_not_leak_and_share_only_what_they_leave_alone(folders, uneven_clip, tmp_path):
    base = folders("qwen2.5")
    family = load(base)
    kinds = {
        "text": {"target_modules": r".*model\.layers.*q_proj", "modules_to_save": ["lm_head"]},
        "copied": {"target_modules": r".*model\.layers.*q_proj", "modules_to_save": ["merger", "embed_tokens"]},
        "towers": {"target_modules": ["q_proj", "merger.mlp.0"], "use_dora": True},
    }
    text, copied, towers = (write_adapter("qwen2.5", base, tmp_path / kind, **kinds[kind]) for kind in kinds)
    expected = {
        adapter: stock_adapter_logits("qwen2.5", base, adapter, uneven_clip) for adapter in (text, copied, towers)
    }
    (expected[None],) = our_logits(family, [uneven_clip])
    for variant in (copied, towers, text, None, copied, text, towers, None):
        assert_close(our_logits(family, [uneven_clip], variant=variant)[0], expected[variant])
    keys = {variant: keys_of(family, uneven_clip, variant=variant) for variant in expected}
    assert keys[text] == keys[None] and keys[copied][1] == keys[None][1]
    assert len(set(keys.values())) == 3


@pytest.mark.parametrize(
    ("settings", "edit", "cause"),
    [
        ({}, without("audio_tower"), "missing: .*audio_tower"),
        ({"exclude_modules": ".*audio_tower.*"}, dict, "unused: .*audio_tower"),
        ({"target_modules": ["nothing"]}, dict, "cannot be loaded"),
        ({"init_lora_weights": "pissa"}, dict, "leave the base model as it is"),
        ({"init_lora_weights": "olora"}, dict, "leave the base model as it is"),
    ],
)
def test_a_bad_adapter_fails_every_time_and_leaves_no_trace(
    settings, edit, cause, folders, families, uneven_clip, tmp_path
):
    family = families("qwen2.5")
    before = our_logits(family, [uneven_clip])
    adapter = write_adapter("qwen2.5", folders("qwen2.5"), tmp_path, target_modules=["q_proj"])
    edit_tensors(adapter / "adapter_model.safetensors", edit)
    config = adapter / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    for _ in range(2):
        with pytest.raises(InputError, match=cause):
            family.use(adapter)
    assert torch.equal(our_logits(family, [uneven_clip])[0], before[0])


def test_the_suite_runs_a_model_and_its_adapter_with_one_load(folders, tmp_path):
    base = folders("qwen2.5")
    adapter = write_adapter("qwen2.5", base, tmp_path / "adapter", target_modules=["q_proj", "v_proj", "lm_head"])
    finished = suite_here(
        tmp_path, f"--av-model=base={base}", f"--av-model=tuned={adapter}", "--av-limit=2", "--av-update", "--av-exact"
    )
    assert finished.results, finished.output
    assert finished.results["work"]["model_loads"] == 1
    assert finished.results["work"]["answered"] == 2 * len(finished.answers(0)) > 0
    assert finished.answers(0) != finished.answers(1)


def test_few_adapters_stay_in_memory_and_one_in_training_always_does(folders, uneven_clip, tmp_path):
    family, first = load(folders("qwen2.5")), tmp_path / "0"
    write_adapter("qwen2.5", folders("qwen2.5"), first, target_modules=["q_proj"])
    (before,) = our_logits(family, [uneven_clip], variant=first)
    family.adapters.copy(first, tmp_path / "in training")
    weights = []
    for number in range(1, 8):
        family.use(shutil.copytree(first, tmp_path / str(number)))
        weights.append(weakref.ref(family.layers[0].self_attn.q_proj.lora_A.default.weight))
    assert [weight() is not None for weight in weights] == [False] * 3 + [True] * 4
    assert torch.equal(our_logits(family, [uneven_clip], variant=first)[0], before)
    torch.testing.assert_close(family.adapters.state(tmp_path / "in training"), family.adapters.state(first))


def test_more_adapters_than_fit_are_each_loaded_once(folders, tmp_path, monkeypatch):
    adapters = [
        write_adapter("qwen2.5", folders("qwen2.5"), tmp_path / name, target_modules=[name])
        for name in ("o_proj", "gate_proj", "up_proj", "down_proj", "lm_head")
    ]
    loads, load_one = [], Adapters._load
    monkeypatch.setattr(Adapters, "_load", lambda own, folder: loads.append(folder) or load_one(own, folder))
    monkeypatch.setattr("avconflict.harness.model.kinds.CLIPS_PER_JOB", 1)
    models = [f"--av-model={adapter.name}={adapter}" for adapter in adapters]
    finished = suite_here(tmp_path, *models, "--av-limit=4", "--av-update", "--av-exact", "--av-max-new-tokens=1")
    assert finished.results, finished.output
    assert finished.results["work"]["answered"] == 5 * len(finished.answers(0)) > 0
    assert sorted(loads) == sorted(adapters)
