from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from peft import LoraConfig, get_peft_model
from support.families import step_logits
from support.running import replicas_here, run_job, run_prompts
from support.suite import DEMO_VIDEOS
from support.tiny_smolvlm import write_smolvlm

import avconflict
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.models.loading import load_family

PUBLISHED = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
# Looked up at collection, since running tests see no downloads.
PUBLISHED_WEIGHTS = try_to_load_from_cache(PUBLISHED, "model.safetensors")
CLIP = sorted(DEMO_VIDEOS.iterdir())[0]
QUESTION = "Is the dog visible in the video?"
STEPS = 3
EVERY_LOGIT = 100_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_smolvlm(tmp_path_factory.mktemp("smolvlm"))


@pytest.fixture(scope="module")
def family(folder):
    return load_family(find_checkpoint(str(folder)).base, "float32", ["cpu"])


def stock_model(folder):
    return transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)


def stock_inputs(folder, path, question=QUESTION, before="", system=None, change=lambda frames: frames, **sampling):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    content = [{"type": "text", "text": before}] * bool(before) + [{"type": "video"}] * bool(path)
    messages = [{"role": "system", "content": [{"type": "text", "text": system}]}] * bool(system)
    messages.append({"role": "user", "content": [*content, {"type": "text", "text": question}]})
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    if not path:
        return processor.tokenizer(text, add_special_tokens=False, return_tensors="pt")
    frames, metadata = transformers.video_utils.load_video(str(path), backend="pyav")
    media = {"videos": [[change(frames)]], "video_metadata": [metadata], "do_sample_frames": True, **sampling}
    return processor(text=text, **media, return_tensors="pt")


def assert_equals_stock(answer, model, inputs, tolerance=1e-4):
    ours = step_logits(answer.top)
    options = {"max_new_tokens": len(ours), "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    assert sum(answer.input_tokens.values()) == inputs["input_ids"].shape[1]
    torch.testing.assert_close(ours, torch.cat(model.generate(**inputs, **options).logits), atol=tolerance, rtol=0)


def answer_to(family, folder, files, **more):
    checkpoint = find_checkpoint(str(folder))
    return run_job(family, checkpoint, [files], question=QUESTION, steps=STEPS, top=EVERY_LOGIT, **more)[0]


@pytest.mark.parametrize(
    ("inputs", "stock"),
    [
        ({}, {}),
        ({"system_prompt": "Be brief."}, {"system": "Be brief."}),
        ({"frames": 3}, {"num_frames": 3, "fps": 3}),
        ({"blank": True}, {"change": np.zeros_like}),
    ],
)
def test_answers_equal_the_stock_models(family, folder, inputs, stock):
    answer = answer_to(family, folder, ClipFiles.of(CLIP), **inputs)
    assert_equals_stock(answer, stock_model(folder), stock_inputs(folder, CLIP, **stock))
    assert answer.input_tokens["audio"] == 0


def test_a_sound_alone_reaches_it_as_text_alone(family, folder):
    answer = answer_to(family, folder, ClipFiles(None, CLIP))
    assert_equals_stock(answer, stock_model(folder), stock_inputs(folder, None))


def test_text_merges_with_the_words_around_the_frames_as_in_the_stock_prompt(family, folder):
    layouts = [("Watch ", "Rain?"), ("Is the dog visible?\n", ""), ("Look", "\nA dog?"), ("", " A dog?")]
    prompts = [Prompt(text, STEPS, before) for before, text in layouts]
    model, answers = stock_model(folder), run_prompts(family, ClipFiles.of(CLIP), prompts, top=EVERY_LOGIT)
    for answer, (before, text) in zip(answers, layouts, strict=True):
        assert_equals_stock(answer, model, stock_inputs(folder, CLIP, text, before))


def test_the_guessed_answers_begin_as_the_chat_template_writes_them(family, folder):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    for word, guess in zip(("Yes", "No"), family.yes_and_no, strict=True):
        turns = [{"role": r, "content": [{"type": "text", "text": t}]} for r, t in [("user", "Q"), ("assistant", word)]]
        asked = processor.apply_chat_template(turns[:1], add_generation_prompt=True)
        whole = processor.tokenizer.encode(processor.apply_chat_template(turns))
        assert whole[len(processor.tokenizer.encode(asked))] == guess


def test_black_frames_pass_the_tower_once(family, folder):
    frames, tower = [], family.model.base_model.vision_model
    with tower.register_forward_pre_hook(lambda _, given: frames.append(len(given[0]))):
        answer = answer_to(family, folder, ClipFiles.of(CLIP), frames=5, blank=True)
    assert (frames, answer.input_tokens["video"]) == ([1], 5 * 4)


def test_an_adapter_on_tower_and_language_model_equals_stock_peft_on_disk_and_in_memory(family, folder, tmp_path):
    torch.manual_seed(0)
    tuned = get_peft_model(stock_model(folder), LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    tuned.save_pretrained(tmp_path / "tuned")
    answer = answer_to(family, tmp_path / "tuned", ClipFiles.of(CLIP))
    assert_equals_stock(answer, tuned, stock_inputs(folder, CLIP))
    options = {"limit": 2, "cache": tmp_path / "store", "max_new_tokens": 2}
    with replicas_here():
        live = avconflict.evaluate(tuned, processor=transformers.AutoProcessor.from_pretrained(folder), **options)
        saved = avconflict.evaluate(tmp_path / "tuned", **options)
    assert [item.answer for item in live.items.values()] == [item.answer for item in saved.items.values()]


def test_the_audit_spares_a_deaf_model_the_changed_sounds_and_loses_nothing(folder, tmp_path):
    options = {"limit": 1, "frames": 1, "cache": tmp_path, "max_new_tokens": 1}
    with replicas_here():
        audit = avconflict.evaluate(folder, task="senses", **options)
        for name in ("mute", "shift", "noise"):
            asked = avconflict.evaluate(folder, perturb=name, **options).items
            expected = [audit.items[key].p_yes_under[name] for key in asked]
            assert [item.p_yes for item in asked.values()] == pytest.approx(expected, abs=1e-5)
    assert "does not listen: the sound never arrives" in str(audit)


def test_patching_says_why_a_deaf_model_has_no_twins(folder, tmp_path):
    with replicas_here(), pytest.raises(avconflict.InputError, match="cannot hear, so twins"):
        avconflict.evaluate(folder, task="patching", limit=2, cache=tmp_path)


@pytest.mark.skipif(not isinstance(PUBLISHED_WEIGHTS, str), reason=f"{PUBLISHED} has not been downloaded")
def test_the_published_weights_give_the_stock_models_logits():
    folder = Path(PUBLISHED_WEIGHTS).parent
    family = load_family(find_checkpoint(str(folder)).base, "float32", ["cpu"])
    answer = answer_to(family, folder, ClipFiles.of(CLIP), frames=2)
    # Thirty layers of float32 sums in another order, on logits of up to 25.
    assert_equals_stock(answer, stock_model(folder), stock_inputs(folder, CLIP, num_frames=2), tolerance=3e-4)
