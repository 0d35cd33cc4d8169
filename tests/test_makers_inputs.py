"""With `makers_inputs`, a model gets what its makers' examples give it."""

import json
from dataclasses import replace

import pytest
import torch
import transformers
from support.families import (
    QUESTIONS,
    STEPS,
    assert_close,
    differ,
    keys_of,
    our_logits,
    senses_of,
    step_logits,
    write_clip,
)
from support.running import run_prompts, suite_here
from support.stock import QWEN_SYSTEM, stock_logits, stock_model, stock_sound
from test_long_clips import TEN_MINUTES
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import resize

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.intake import Capacity, revisions
from avconflict.models.probes.subject import Subject

MAKERS = Inputs(makers_inputs=True)


def frames_of(path):
    return transformers.video_utils.load_video(str(path), backend="pyav")


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3"])
def test_qwen_gets_frames_resized_twice_at_an_assumed_rate(name, folders, families, uneven_clip):
    # What qwen-omni-utils 0.0.9 makes of 19 frames of 48 by 64, at 7 a second.
    picked = torch.from_numpy(frames_of(uneven_clip)[0][[0, 6, 12, 18]]).permute(0, 3, 1, 2)
    video = resize(picked, [280, 392], InterpolationMode.BICUBIC, antialias=True).float()
    processor = transformers.AutoProcessor.from_pretrained(folders(name))
    messages = [{"role": "system", "content": [{"type": "text", "text": QWEN_SYSTEM}]}] * (name == "qwen2.5")
    messages.append({"role": "user", "content": [{"type": "video"}, {"type": "text", "text": QUESTIONS[0]}]})
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    in_video = {"use_audio_in_video": True, "audio_from_video_indices": [0]}
    inputs = processor(text=text, videos=[video], audio=[stock_sound(uneven_clip)], return_tensors="pt", **in_video)
    assert inputs["video_second_per_grid"].tolist() == [1 if name == "qwen2.5" else 2]

    family = families(name)
    usual = keys_of(family, uneven_clip)
    (ours,) = our_logits(family, [uneven_clip], inputs=MAKERS)
    assert_close(ours, stock_logits(stock_model(name, folders(name)), {**inputs, "use_audio_in_video": True}))
    assert differ(ours, our_logits(family, [uneven_clip])[0]) and not {*usual} & {*keys_of(family, uneven_clip, MAKERS)}


def test_qwen3_gets_fewer_tokens_of_a_large_picture_and_keeps_a_budget(families, tmp_path):
    path = write_clip(tmp_path / "720p.mov", frames=2, rate=2, sound_seconds=1, size=(720, 1280))
    settings = Inputs(), MAKERS, replace(MAKERS, max_pixels=50_176)
    grids = [senses_of(families("qwen3"), path, inputs)["video"].read()["video_grid_thw"] for inputs in settings]
    assert [int(grid.prod()) // 4 for grid in grids] == [720, 576, 45]


def test_qwen25s_sound_is_cut_at_300_s_and_a_long_clip_then_fits(folders, families, tmp_path):
    path = write_clip(tmp_path / "long.mov", frames=2, rate=1, sound_seconds=302)
    stock = transformers.AutoProcessor.from_pretrained(folders("qwen2.5"))
    expected = stock(text="<|AUDIO|>", audio=[stock_sound(path)], return_tensors="pt")["input_features"]
    assert torch.equal(senses_of(families("qwen2.5"), path, MAKERS)["audio"].read()["input_features"], expected)

    hour = replace(TEN_MINUTES, frames=108_000, picture_seconds=3600, sound_seconds=3600)
    capacity = Capacity(find_checkpoint(str(folders("qwen2.5"))).base, "float32", lambda: 2**40)
    assert list(capacity.misfits(hour, Inputs())) and not list(capacity.misfits(hour, MAKERS))


@pytest.mark.parametrize(("name", "has_picture"), [("gemma", True), ("gemma-unified", True), ("gemma", False)])
def test_gemma_gets_the_sound_after_the_text(name, has_picture, folders, families, uneven_clip):
    clip = ClipFiles(uneven_clip if has_picture else None, uneven_clip)
    prompts = [Prompt(question, STEPS) for question in QUESTIONS]
    answers = run_prompts(families(name), clip, prompts, top=10_000, makers_inputs=True)
    processor, (frames, metadata) = transformers.AutoProcessor.from_pretrained(folders(name)), frames_of(uneven_clip)
    for answer, question in zip(answers, QUESTIONS, strict=True):
        content = [{"type": "video"}] * has_picture + [{"type": "text", "text": question}, {"type": "audio"}]
        text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        picture = {"videos": [frames], "video_metadata": [metadata]} if has_picture else {}
        inputs = processor(text=text, audio=[stock_sound(uneven_clip)], **picture, return_tensors="pt")
        ours = step_logits(answer.top)
        assert_close(ours, stock_logits(stock_model(name, folders(name)), inputs)[: len(ours)])


def test_probes_refuse_a_question_before_the_sound(families, uneven_clip):
    subject = Subject(families("gemma"))
    subject.use(None, MAKERS)
    with pytest.raises(InputError, match="probes need the question after the clip"):
        subject.prefix(ClipFiles.of(uneven_clip))


def test_gemmas_system_prompt_is_plain_text_and_retires_only_the_answers_it_changes(families):
    assert "<|turn>system\nBe brief.<turn|>" in families("gemma").prompt("Rain?", "Be brief.", frozenset())
    cases = [("gemma4_unified", "Be brief."), ("gemma4", None), ("gemma4", ""), ("qwen2_5_omni", "Be brief.")]
    assert [bool(revisions(family, Inputs(system))) for family, system in cases] == [True, False, False, False]


def test_the_setting_and_gemmas_system_prompt_are_in_a_runs_key(folders, tmp_path):
    options = f"--av-model={folders('gemma')}", "--av-limit=2", "--av-update", "--av-system-prompt=Be brief."
    finished = suite_here(tmp_path, *options, "--av-makers-inputs")
    assert '"makers_inputs": true' in (results := json.dumps(finished.results)) and '"system_as": "text"' in results
    assert "makers_inputs" not in Inputs().provenance()
