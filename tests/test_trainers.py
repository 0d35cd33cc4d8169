"""Folders laid out as ms-swift and LLaMA-Factory save them, and how their bases are found."""

import json
import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from support.families import QUESTIONS, assert_close, differ, edit_tensors, load, our_logits, without
from support.made_up import write_json
from support.running import suite_here
from support.stock import stock_inputs, stock_logits, stock_model
from support.tiny_omni import makers_name
from test_adapters import stock_adapter_logits, write_adapter
from test_unread_weights import STATE, hollow

from avconflict.harness.base.errors import InputError
from avconflict.harness.model import hub
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.external import Serving
from avconflict.harness.model.specs import checkpoints_left_out, parse_model, parse_models

PREFIX, WEIGHTS, CONFIG = "base_model.model.", "adapter_model.safetensors", "adapter_config.json"


def edit_config(folder, **settings):
    write_json(folder / CONFIG, json.loads((folder / CONFIG).read_text()) | settings)


def rename(folder, outer):
    def saved(name):
        return PREFIX + outer + makers_name(name.removeprefix(PREFIX))

    edit_tensors(folder / WEIGHTS, lambda tensors: {saved(name): tensor for name, tensor in tensors.items()})


def logits_of(source, clip):
    return our_logits(load(source), [clip], variant=find_checkpoint(str(source)).variant)[0]


@pytest.mark.parametrize(
    ("outer", "targets"),
    [
        ("thinker.", r"^(thinker\.model(?=\.).*\.(q_proj|v_proj))$"),
        ("", [f"model.layers.{layer}.self_attn.{name}" for layer in range(3) for name in ("q_proj", "v_proj")]),
    ],
    ids=["ms-swift", "LLaMA-Factory"],
)
def test_targets_beside_experts_do_not_spread_to_the_audio_tower(outer, targets, folders, uneven_clip, tmp_path):
    names = [name for name, _ in stock_model("qwen3", folders("qwen3")).named_modules() if "audio_tower" not in name]
    own = [name for name in names if name.endswith(("q_proj", "v_proj"))]
    adapter = write_adapter("qwen3", folders("qwen3"), tmp_path, target_modules=own, use_dora=True)
    expected = stock_adapter_logits("qwen3", folders("qwen3"), adapter, uneven_clip)
    rename(adapter, outer)
    edit_config(adapter, target_modules=targets)
    assert_close(logits_of(adapter, uneven_clip), expected)


def test_trained_towers_under_lora_layers_load(folders, uneven_clip, tmp_path):
    """Beside experts, `lora_llm` wraps the audio tower too, and saves it under the wrappers' names."""
    adapter = write_adapter("qwen3", folders("qwen3"), tmp_path, target_modules=["q_proj"])
    model, towers = PeftModel.from_pretrained(stock_model("qwen3", folders("qwen3")), adapter), {}
    for name, weight in model.named_parameters():
        if "audio_tower." in name:
            weight.data += 0.05 * torch.randn_like(weight) * ("lora_" not in name)
            towers[f"{PREFIX}thinker.{makers_name(name.removeprefix(PREFIX))}"] = weight.data
    save_file(towers, adapter / "vit.safetensors")
    rename(adapter, "thinker.")
    inputs = stock_inputs("qwen3", folders("qwen3"), uneven_clip, QUESTIONS[0])
    assert_close(logits_of(adapter, uneven_clip), stock_logits(model, inputs))


@pytest.mark.parametrize(
    ("outer", "targets", "settings", "scale"),
    [
        ("thinker.", ["o_proj", "gate", "gate_proj", "up_proj", "down_proj"], {}, 2),
        ("", ["up_proj"], {"use_dora": True, "use_rslora": True}, 4 / 2**0.5),
    ],
)
def test_lora_on_each_expert_equals_the_checkpoint_merged_by_hand(
    outer, targets, settings, scale, folders, uneven_clip, tmp_path
):
    torch.manual_seed(0)
    merged, lora = shutil.copytree(folders("qwen3"), tmp_path / "merged"), {}
    tensors = load_file(folders("qwen3") / "model.safetensors")
    for name, weight in tensors.items():
        if name.split(".")[-2] in targets:
            path = PREFIX + outer + name.removeprefix("thinker.").removesuffix(".weight")
            down, up = 0.2 * torch.randn(2, weight.shape[1]), 0.2 * torch.randn(len(weight), 2)
            lora |= {f"{path}.lora_A.weight": down, f"{path}.lora_B.weight": up}
            tensors[name] = weight + scale * up @ down
            if settings:
                lora[f"{path}.lora_magnitude_vector"] = lengths = 1 + torch.rand(len(weight))
                tensors[name] = lengths[:, None] * torch.nn.functional.normalize(tensors[name], dim=1)
    save_file(tensors, merged / "model.safetensors", {"format": "pt"})
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "target_modules": targets, **settings}
    adapter = hollow(tmp_path / "adapter", STATE, CONFIG, base_model_name_or_path=str(folders("qwen3")), **config)
    save_file(lora, adapter / WEIGHTS)
    inputs = stock_inputs("qwen3", merged, uneven_clip, QUESTIONS[0])
    assert_close(logits_of(adapter, uneven_clip), stock_logits(stock_model("qwen3", merged), inputs))

    edit_tensors(adapter / WEIGHTS, without("layers.1.mlp.experts.3."))
    with pytest.raises(InputError, match=r"missing: .*layers\.1\.mlp\.experts\.3\."):
        load(adapter)


@pytest.mark.parametrize(
    ("version", "formula"),
    [("0.17.2.dev0@UNKNOWN", "ore,eri->eio"), ("0.18.1", "ore,eri->eio"), ("0.20.0", "ore,eri->eoi")],
)
def test_stacked_experts_are_read_as_the_peft_that_saved_them_meant(version, formula, folders, uneven_clip, tmp_path):
    """These tensors are square, so that the other reading would fit too."""
    torch.manual_seed(0)
    model, lora = stock_model("qwen3", folders("qwen3")), {}
    for name, weight in model.named_parameters():
        if name.endswith("experts.gate_up_proj"):
            down, up, path = 0.2 * torch.randn(4, 2, 32), 0.2 * torch.randn(32, 2, 4), name.rpartition(".")[0]
            lora |= {
                f"{PREFIX}{path}.lora_A.weight": down.flatten(0, 1),
                f"{PREFIX}{path}.lora_B.weight": up.flatten(1),
            }
            weight.data += torch.einsum(formula, up, down)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_parameters": ["experts.gate_up_proj"]}
    save_file(lora, hollow(tmp_path, "", CONFIG, target_modules=[], peft_version=version, **config) / WEIGHTS)
    inputs = stock_inputs("qwen3", folders("qwen3"), uneven_clip, QUESTIONS[0])
    assert_close(logits_of(f"{folders('qwen3')}+{tmp_path}", uneven_clip), stock_logits(model, inputs))


def test_gemmas_layers_that_share_keys_may_be_targeted(folders, families, uneven_clip, tmp_path):
    adapter = write_adapter("gemma", folders("gemma"), tmp_path, target_modules=r".*language_model.*[kv]_proj")
    expected = stock_adapter_logits("gemma", folders("gemma"), adapter, uneven_clip)

    def add_layer(number):
        def copied(tensors):
            return {name.replace("layers.0", f"layers.{number}"): t.clone() for name, t in tensors.items()} | tensors

        edit_tensors(adapter / WEIGHTS, copied)

    add_layer(2)
    assert_close(logits_of(adapter, uneven_clip), expected)
    assert differ(our_logits(families("gemma"), [uneven_clip])[0], expected)
    add_layer(20)
    with pytest.raises(InputError, match=r"unused: .*layers\.20"):
        logits_of(adapter, uneven_clip)


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The hub ids that were asked for. Each holds a hollow model, or an adapter on `lab/base`."""
    asked = []

    def snapshot(repo, revision):
        asked.append(repo)
        if repo.endswith("adapter"):
            return hollow(tmp_path / "from-hub", WEIGHTS, CONFIG, base_model_name_or_path="lab/base")
        return hollow(tmp_path / "downloaded", "model.safetensors", model_type="qwen2_5_omni")

    monkeypatch.setattr(hub, "_snapshot", snapshot)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.chdir(tmp_path)
    return asked


@pytest.mark.parametrize("recorded", ["Qwen2.5-Omni-7B/thinker", None, "", "models/omni", "/gone/omni", "qwen/x", 3])
def test_a_base_that_is_not_here_gets_one_line_and_no_visit_to_the_hub(recorded, asked, tmp_path):
    adapter = hollow(tmp_path / "run", WEIGHTS, CONFIG, base_model_name_or_path=recorded)
    with pytest.raises(InputError, match=r"^run: [^\n]*as in BASE\+run$"):
        find_checkpoint("run")
    assert not asked
    stated = find_checkpoint(parse_model("someone/omni@v1+run").source)
    assert (stated.base.source, stated.variant, asked) == ("someone/omni@v1", adapter, ["someone/omni"])


def test_a_recorded_hub_id_is_followed_if_it_is_a_makers_the_adapters_owners_or_downloaded(asked, tmp_path):
    adapter = hollow(tmp_path / "run", WEIGHTS, CONFIG, base_model_name_or_path="/root/.cache/modelscope/omni")
    write_json(adapter / "args.json", {"model": "Qwen/Qwen2.5-Omni-7B"})
    assert find_checkpoint("run").base.source == "Qwen/Qwen2.5-Omni-7B"
    assert find_checkpoint("lab/adapter").base.source == "lab/base"
    with pytest.raises(InputError, match="'lab/base', is not here"):
        find_checkpoint("other/adapter")
    (tmp_path / "hub/models--lab--base/snapshots").mkdir(parents=True)
    hollow(tmp_path / "hub/models--lab--base/snapshots/0", "")
    assert find_checkpoint("other/adapter").base.source == "lab/base"


def test_a_plus_in_a_folders_name_stays_there(asked, tmp_path):
    base = hollow(tmp_path / "a+v", "model.safetensors", model_type="qwen2_5_omni")
    adapter = hollow(tmp_path / "sft+dpo", WEIGHTS, CONFIG, base_model_name_or_path=str(base))
    for spec in ("sft+dpo", "a+v+sft+dpo", f"{base}+{adapter}"):
        model = parse_model(spec, tmp_path)
        assert (model.name, model.checkpoint.base.folder(), model.checkpoint.variant) == ("sft+dpo", base, adapter)
    mistakes = {
        "sft+dpo+a+v": "holds no adapter",
        "sft+dpo+sft+dpo": "is itself an adapter",
        "a+v/x+y/z": "no such model folder",
        "a+v+typo": "^typo: no such model folder",
        "+": "no such model folder",
    }
    for spec, cause in mistakes.items():
        with pytest.raises(InputError, match=cause):
            find_checkpoint(spec)
    assert not asked


def test_one_base_is_stated_for_a_whole_run(tmp_path):
    base = hollow(tmp_path / "omni", "model.safetensors", model_type="qwen2_5_omni")
    for name in ("run", "run/checkpoint-2", "run/checkpoint-10"):
        save_file({}, hollow(tmp_path / name, STATE, CONFIG, base_model_name_or_path=None) / WEIGHTS)
    found = parse_models(["omni+checkpoints:run", "last=omni+run"], tmp_path, Serving())
    models = [model for own in found.values() for model in own]
    assert [(model.name, model.checkpoint.variant.name) for model in models] == [
        ("run@2", "checkpoint-2"),
        ("run@10", "checkpoint-10"),
        ("run@final", "run"),
        ("last", "run"),
    ]
    assert {model.checkpoint.base.folder() for model in models} == {base}
    assert checkpoints_left_out(models[-1]) == 2
    assert parse_model("predictions:a+b.csv", tmp_path).name == "a+b"


def test_a_trainers_state_is_not_among_the_files_that_are_read(folders, tmp_path):
    names = f"{WEIGHTS} adapter_model.bin optimizer.safetensors {STATE}"
    adapter = hollow(tmp_path / "run", names, CONFIG, base_model_name_or_path=str(folders("qwen3")))
    (adapter / "global_step1").mkdir()
    (adapter / "global_step1" / "mp_rank_00_model_states.pt").touch()
    assert {path.name for path in find_checkpoint(str(adapter)).files if adapter in path.parents} == {WEIGHTS, CONFIG}


def test_each_stated_base_has_answers_of_its_own(folders, tmp_path):
    base, other = folders("qwen2.5"), shutil.copytree(folders("qwen2.5"), tmp_path / "other")
    edit_tensors(other / "model.safetensors", lambda tensors: {name: -tensor for name, tensor in tensors.items()})
    adapter = write_adapter("qwen2.5", base, tmp_path / "adapter", target_modules=["o_proj"])
    edit_config(adapter, base_model_name_or_path="Qwen2.5-Omni-7B/thinker")
    models = [f"--av-model=one={base}+{adapter}", f"--av-model=two={other}+{adapter}"]
    finished = suite_here(tmp_path, *models, "--av-limit=2", "--av-frames=2", "--av-update")
    assert finished.results, finished.output
    assert finished.answers(0) != finished.answers(1)
