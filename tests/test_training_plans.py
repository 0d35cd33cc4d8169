"""What a run settles, says and refuses before it loads a model, and how it goes on from another's adapter."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from support.families import load
from support.made_up import write_json
from support.stock import stock_model
from support.suite import DEMO_VIDEOS
from support.tiny_smolvlm import write_smolvlm
from support.training import trained, write_questions
from test_adapters import write_adapter
from transformers import SmolVLMForConditionalGeneration

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import Options
from avconflict.harness.data.datasets import DEMOS
from avconflict.training import stages, summary
from avconflict.training.kept import Keeper
from avconflict.training.plan import Stage, make_plan
from avconflict.training.resuming import STATE_FILE
from avconflict.training.stages import train

OPTIONS = Options(videos=DEMO_VIDEOS, dtype="float32", frames=2, max_seconds=1)
SETTINGS = {"steps": 1, "batch_size": 1, "learning_rate": 0.05}


@pytest.fixture
def stage(folders, tmp_path):
    data = write_questions(tmp_path / "data.json", clips=1)
    return Stage("lora", data, tmp_path / "out", str(folders("qwen2.5")), settings=SETTINGS, options=OPTIONS)


def test_a_lone_clip_is_trained_on_and_the_run_says_why_none_is_held_out(stage):
    said = summary.opening(make_plan(stage), 0)
    assert "Training on 1 clip with " in said and "1 step of 1 clip." in said and "No clip is held out" in said


def test_a_template_is_read_from_its_file_and_evaluation_is_told_to_use_it(stage, tmp_path):
    (template := tmp_path / "template.txt").write_text("{question}\nPick:\n{options}\n")
    data = write_json(tmp_path / "choice.json", json.loads(DEMOS["demo-choice"].read_text())[:1])
    plan = make_plan(replace(stage, data=data, options=replace(OPTIONS, template=str(template))))
    assert "\nPick:\nA. " in plan.training[0].exchanges[0].question
    assert summary.closing(plan).endswith(f"/out --av-frames=2 --av-max-seconds=1 --av-template={template}")


def test_a_files_test_split_is_not_trained_on(stage):
    rows = json.loads(write_questions(stage.data, clips=2).read_text())
    first = rows[0]["video_id"]
    write_json(stage.data, [row | {"split": "train" if row["video_id"] == first else "test"} for row in rows])
    plan = make_plan(stage)
    assert [clip.video for clip in plan.training + plan.held_out] == [first]
    assert plan.remarks[0].startswith("1 of 2 clips is left out: each is outside the `train` split")


def test_a_run_stopped_before_its_checkpoint_resumes_and_names_what_was_changed(stage, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Keeper, "keep", stop)
        train(stage)
    with pytest.raises(InputError, match=r"settings: data, seed \(it was 0\) and suffix"):
        train(replace(stage, settings=SETTINGS | {"seed": 1}, options=replace(OPTIONS, suffix="Yes or no?")))
    said = []
    train(replace(stage, settings=SETTINGS | {"gradient_checkpointing": False}), said.append)
    assert "resuming after step 1" in said[0] and (stage.out / "checkpoint-1").exists()


def test_what_would_fail_later_is_refused_before_the_model_loads(stage, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "load_family", pytest.fail)
    with pytest.raises(InputError, match="cannot be written"):
        train(replace(stage, out=stage.data / "out"))
    adapter = write_adapter("qwen2.5", stage.model, tmp_path / "theirs", target_modules=["q_proj"], bias="all")
    with pytest.raises(InputError, match="only LoRA adapters that leave the base"):
        train(replace(stage, model=str(adapter)))
    stage.out.mkdir()
    save_file({}, stage.out / STATE_FILE, {"identity": "0f", "step": "50"})
    with pytest.raises(InputError, match="another release's unfinished run"):
        train(stage)
    (stage.out / STATE_FILE).write_bytes(b"cut")
    with pytest.raises(InputError, match="cannot be read"):
        train(stage)


def with_positions(stage, positions):
    config = shutil.copytree(stage.model, stage.out.with_name("short")) / "config.json"
    settings = json.loads(config.read_text())
    settings["thinker_config"]["text_config"]["max_position_embeddings"] = positions
    return replace(stage, model=str(write_json(config, settings).parent))


def test_a_clip_past_the_position_limit_is_refused_before_the_model_loads(stage):
    """A second of sound takes 25 positions."""
    with pytest.raises(InputError, match=r"\.mp4: it takes at least 25 positions, but the model has 20"):
        make_plan(with_positions(stage, 20))


@pytest.mark.parametrize("texts", [["Is it? " * 500, "It is."], ["What is it?", "A dog. " * 500, "Is it?", "It is."]])
def test_a_question_or_conversation_past_the_position_limit_is_refused(stage, texts):
    video = min(DEMO_VIDEOS.iterdir()).name
    turns = [{"from": ("human", "gpt")[place % 2], "value": text} for place, text in enumerate(texts)]
    write_json(stage.data, [{"video": video, "conversations": turns}])
    with pytest.raises(
        InputError, match=rf"{video}: the clip and question take [\d,]+ positions, but the model has 400"
    ):
        train(with_positions(stage, 400))


def test_an_adapter_on_the_towers_alone_is_refused(stage, tmp_path):
    adapter = write_adapter("qwen2.5", stage.model, tmp_path / "theirs", target_modules=".*audio_tower.*q_proj")
    with pytest.raises(InputError, match="no LoRA on the language model"):
        train(replace(stage, model=str(adapter)))


@torch.no_grad()
def text_logits(model):
    ids = torch.arange(20, 30)[None]
    return model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits


@pytest.mark.filterwarnings("error:Found missing adapter keys")
@pytest.mark.filterwarnings("ignore:The following .*_pattern keys")
@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("qwen2.5", {}),
        ("qwen2.5", {"modules_to_save": ["lm_head", "language_model.norm"]}),
        ("qwen3", {"target_parameters": ["experts.down_proj"]}),
    ],
)
def test_going_on_from_another_trainers_adapter_keeps_all_its_parts(name, more, stage, folders, tmp_path):
    patterns = {"rank_pattern": {r"layers\.1\..*q_proj": 3}, "alpha_pattern": {r"layers\.2\..*q_proj": 40}}
    base = folders(name)
    adapter = write_adapter(name, base, tmp_path / "theirs", target_modules=".*q_proj", **patterns, **more)
    ours = trained(replace(stage, model=str(adapter))).subject.family
    before, after = (load_file(folder / "adapter_model.safetensors") for folder in (adapter, stage.out))
    towers = [[own for key, own in sorted(saved.items()) if "audio_tower" in key] for saved in (before, after)]
    assert len(before) == len(after) and towers[0] and all(map(torch.equal, *towers))

    (again := load(base)).use(stage.out)
    torch.testing.assert_close(text_logits(again.model), text_logits(ours.model))
    stock = PeftModel.from_pretrained(stock_model(name, base), stage.out)
    torch.testing.assert_close(text_logits(stock), text_logits(ours.model), atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("error:Found missing adapter keys")
@pytest.mark.parametrize("name", ["llava", "smolvlm"])
def test_stock_peft_applies_a_deaf_models_adapter(name, stage, folders, tmp_path):
    base = folders(name) if name == "llava" else write_smolvlm(tmp_path / "base")
    options = replace(OPTIONS, frames=None)
    expected = text_logits(trained(replace(stage, model=str(base), options=options)).subject.family.model)
    stock = stock_model(name, base) if name == "llava" else SmolVLMForConditionalGeneration.from_pretrained(base)
    assert not torch.allclose(text_logits(stock), expected, atol=1e-2)
    torch.testing.assert_close(text_logits(PeftModel.from_pretrained(stock, stage.out)), expected, atol=1e-4, rtol=0)
