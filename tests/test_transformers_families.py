import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from itertools import groupby, product

import pytest
import torch
import transformers
from support.families import (
    CLIP,
    DEAF,
    DEFAULTS,
    MODELS,
    QUESTIONS,
    STEPS,
    assert_close,
    differ,
    edit_tensors,
    features_of,
    keys_of,
    load,
    our_logits,
    prefix_of,
    senses_of,
    step_logits,
    without,
    write_clip,
)
from support.made_up import write_json
from support.running import run_job, run_prompts, suite_here
from support.stock import stock_inputs, stock_inputs_without, stock_logits, stock_model

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement
from avconflict.harness.data.formats import daily_omni
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.jobs import ClipRequests, Job, Outcome, Request
from avconflict.models import attention
from avconflict.models.attention import packed_attention
from avconflict.models.engine import Query, generate
from avconflict.models.kernels import windows
from avconflict.models.kernels.linear import onednn_dtypes
from avconflict.models.runner import RunningJob
from avconflict.models.tokens import Modality


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_of_clips_and_questions_equals_the_stock_model_on_each_alone(name, folders, families, uneven_clip):
    model, asked = stock_model(name, folders(name)), [(path, q) for path in (CLIP, uneven_clip) for q in QUESTIONS]
    batched = our_logits(families(name), [CLIP, uneven_clip], QUESTIONS)
    for ours, (path, question) in zip(batched, asked, strict=True):
        assert_close(ours, stock_logits(model, stock_inputs(name, folders(name), path, question)))
    assert_close(our_logits(families(name), [uneven_clip], QUESTIONS[1:])[0], batched[-1])


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3"])
def test_a_clip_with_many_windows_and_a_long_prefix_takes_the_quick_kernels_and_equals_the_stock_model(
    name, folders, families, tmp_path, monkeypatch
):
    path, calls = write_clip(tmp_path / "wide.mov", 30, 10, 3, (300, 700)), Counter()
    for module, kernel in product((attention, windows), ("tiled_attention", "scaled_dot_product_attention")):
        own, label = getattr(module, kernel), (module, kernel[:5])
        monkeypatch.setattr(module, kernel, lambda *a, own=own, label=label, **k: calls.update([label]) or own(*a, **k))
    (ours,) = our_logits(families(name), [path])
    inputs = stock_inputs(name, folders(name), path, QUESTIONS[0])
    assert_close(ours, stock_logits(stock_model(name, folders(name)), inputs))
    if onednn_dtypes():
        # Three layers, of which the last does not attend within the prefix. The windows are of four sizes at most.
        assert (calls[attention, "tiled"], calls[windows, "tiled"] > 0, calls[windows, "scale"] <= 4) == (2, True, True)


def test_layers_whose_numbers_have_gaps_as_after_pruning_give_the_same_logits(folders):
    family = load(folders("qwen2.5"))
    expected = our_logits(family, [CLIP])[0]
    for layer, number in zip(family.layers, (0, 2, 5), strict=True):
        layer.self_attn.layer_idx = number
    assert_close(our_logits(family, [CLIP])[0], expected)


def test_a_deaf_model_prefills_once_for_a_clip_whose_sound_alone_is_changed(families):
    def prefilled(*changes):
        asked = Decoder.parse("greedy"), Prompt("Rain?", 1)
        clips = tuple(ClipRequests(CLIP, own, (Request(repr(own), None, *asked),)) for own in changes)
        running, rows = RunningJob(family, Job(clips, "float32"), Placement(("cpu",), 1), Outcome()), []
        running.read()
        with family.layers[0].register_forward_hook(lambda _, inputs, output: rows.append(output.shape[1])):
            running.answer()
        return sum(rows)

    family = families("gemma-deaf")
    assert prefilled(DEFAULTS, Inputs(mute=True)) == prefilled(DEFAULTS) > 0
    assert prefilled(DEFAULTS, Inputs(blank=True)) == 2 * prefilled(DEFAULTS)


def job_answers(family, folder, clips):
    replies = run_job(family, find_checkpoint(str(folder)), clips, question=QUESTIONS[0], steps=STEPS, top=10_000)
    return [(step_logits(a.top), a.input_tokens) for a in replies]


@pytest.mark.parametrize("name", MODELS)
def test_one_sense_alone_equals_the_stock_model_given_only_that(name, folders, families, uneven_clip):
    folder, hears = folders(name), name not in DEAF
    model, clips = stock_model(name, folder), [ClipFiles(uneven_clip, None), ClipFiles(None, uneven_clip)]
    (seen, seen_counts), (heard, heard_counts) = job_answers(families(name), folder, clips)
    picture = stock_inputs_without(name, folder, "video", uneven_clip) if hears else None
    assert_close(seen, stock_logits(model, picture or stock_inputs(name, folder, uneven_clip, QUESTIONS[0])))
    assert_close(
        heard, stock_logits(model, stock_inputs_without(name, folder, "audio" if hears else None, uneven_clip))
    )
    assert (seen_counts["audio"], heard_counts["video"], heard_counts["audio"] > 0) == (0, 0, hears)


@pytest.mark.parametrize("name", MODELS)
def test_twins_are_decoded_and_seen_once_and_equal_the_stock_model(name, folders, families, uneven_clip, monkeypatch):
    folder, family, calls = folders(name), families(name), []

    def count(owner, method):
        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, wraps(original)(lambda *a, **k: calls.append(method) or original(*a, **k)))

    count(Clip, "frames")
    count(family.model.base_model, "get_video_features")
    clips = [ClipFiles.of(uneven_clip), ClipFiles(uneven_clip, CLIP), ClipFiles(uneven_clip, None)]
    own, swapped, _ = job_answers(family, folder, clips)
    assert calls == ["frames", "get_video_features"]
    model = stock_model(name, folder)
    for (ours, _), sound in (own, uneven_clip), (swapped, CLIP):
        assert_close(ours, stock_logits(model, stock_inputs(name, folder, uneven_clip, QUESTIONS[0], None, sound)))


@pytest.mark.parametrize("name", MODELS)
def test_a_picture_and_another_clips_sound_are_laid_out_from_features_alone(
    name, folders, families, uneven_clip, monkeypatch
):
    folder, family = folders(name), families(name)
    features = features_of(family, CLIP) | {"video": features_of(family, uneven_clip)["video"]}
    assert all(torch.is_tensor(tensor) for own in features.values() for tensor in own.values())
    inputs, system = stock_inputs(name, folder, uneven_clip, QUESTIONS[0], "Pair.", CLIP), Inputs("Pair.")
    expected = stock_logits(stock_model(name, folder), inputs)
    for part in ("video_processor", "feature_extractor")[: len(features)]:
        monkeypatch.setattr(type(getattr(family.processor, part)), "__call__", None)
    for tower in ("get_video_features", "get_audio_features"):
        monkeypatch.setattr(family.model.base_model, tower, None, raising=False)
    with torch.inference_mode():
        query = Query(family.question_ids(QUESTIONS[0], system), STEPS)
        (answer,) = generate(family, [(family.prefix(features, system), [query])], top=10_000)
    assert_close(step_logits(answer.top), expected)

    # The layout is remembered, and neither it nor the features bring inference mode into a backward pass.
    monkeypatch.setattr(type(family.processor), "__call__", None)
    table = family.stack.get_input_embeddings().weight
    monkeypatch.setattr(table, "requires_grad", True)
    prefix = family.prefix(features, system)
    states = family.stack(**family.stack_inputs(prefix), use_cache=False).last_hidden_state
    (gradient,) = torch.autograd.grad(states[0, -1, 0], table)
    assert gradient[inputs["input_ids"][0, 0]].any()


@pytest.mark.parametrize("name", MODELS)
def test_text_before_the_clip_equals_the_stock_model_and_the_towers_run_once(
    name, folders, families, uneven_clip, monkeypatch
):
    folder, family, encoded = folders(name), families(name), []
    layouts = [("\nIs the dog visible?\nSay A or B.\n", ""), ("Watch ", "Rain?"), ("", "Rain?"), ("Watch ", "A dog?")]
    prompts = [Prompt(text, STEPS, before) for before, text in layouts]
    monkeypatch.setattr(family, "see", lambda batch, see=family.see: encoded.append(1) or see(batch))
    answers = run_prompts(family, ClipFiles.of(uneven_clip), prompts, top=10_000)
    assert len(encoded) == 1
    model = stock_model(name, folder)
    for answer, (before, text) in zip(answers, layouts, strict=True):
        inputs = stock_inputs(name, folder, uneven_clip, text, before=before)
        assert sum(answer.input_tokens.values()) == inputs["input_ids"].shape[1]
        ours = step_logits(answer.top)
        assert_close(ours, stock_logits(model, inputs)[: len(ours)])


@pytest.mark.parametrize("name", ["qwen2.5", "gemma", "llava"])
def test_a_system_prompt_goes_where_the_stock_prompt_has_it(name, folders, families, uneven_clip):
    (ours,) = our_logits(families(name), [uneven_clip], inputs=Inputs("Be brief."))
    inputs = stock_inputs(name, folders(name), uneven_clip, QUESTIONS[0], "Be brief.")
    assert_close(ours, stock_logits(stock_model(name, folders(name)), inputs))


def test_daily_omnis_filmed_clips_get_the_stock_models_answers(folders, public_data, tmp_path):
    source, folder = public_data / "daily-omni", folders("qwen2.5")
    rows = [
        row for row in json.loads((source / "qa.json").read_text()) if (source / "Videos" / row["video_id"]).exists()
    ]
    (tmp_path / "Videos").symlink_to(source / "Videos")
    data = write_json(tmp_path / "qa.json", rows)
    options = [f"--av-model={folder}", f"--av-data={data}", "--av-frames=2", "--av-update"]
    finished = suite_here(tmp_path, *options, name="choice")
    assert finished.results and finished.results["work"]["clips_encoded"] == 3, finished.output
    items = {item["text"]: item for item in finished.results["runs"][0]["items"].values()}
    assert len(items) == len(rows) == 9

    model, tokenizer = stock_model("qwen2.5", folder), transformers.AutoTokenizer.from_pretrained(folder)
    for row in {row["video_id"]: row for row in rows}.values():
        path = source / "Videos" / row["video_id"] / f"{row['video_id']}_video.mp4"
        before = daily_omni.PROMPT.format(row["Question"], row["Choice"])
        inputs = stock_inputs("qwen2.5", folder, path, "", before=before, count=2)
        ends = tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
        (ids,) = model.generate(**inputs, max_new_tokens=10, do_sample=False, eos_token_id=ends)
        expected = tokenizer.decode(ids[inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        item = items[row["Question"].strip()]
        assert (item["answer"], sum(item["input_tokens"].values())) == (expected, inputs["input_ids"].shape[1])
        assert sum(item["p_options"]) == pytest.approx(1, abs=1e-5)


def test_text_follows_the_last_token_when_the_picture_has_higher_positions(folders, families, tmp_path):
    path = write_clip(tmp_path / "short_sound.mov", frames=8, rate=4, sound_seconds=0.3)
    inputs = stock_inputs("qwen2.5", folders("qwen2.5"), path, QUESTIONS[0])
    expected = stock_logits(stock_model("qwen2.5", folders("qwen2.5")), inputs)
    assert_close(our_logits(families("qwen2.5"), [path])[0], expected)


@pytest.mark.parametrize("name", MODELS)
def test_input_settings_change_the_logits_and_the_key(name, folders, families, uneven_clip):
    family, hears = families(name), name not in DEAF
    assert find_checkpoint(str(folders(name))).base.hears == hears
    (plain,) = our_logits(family, [uneven_clip])
    for inputs, matters in {Inputs(mute=True): hears, Inputs(blank=True): True, Inputs(frames=2): True}.items():
        assert differ(our_logits(family, [uneven_clip], inputs=inputs)[0], plain) == matters
        assert (keys_of(family, uneven_clip, inputs) != keys_of(family, uneven_clip)) == matters


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        # 144 tokens for each pair of frames; 25 or 13 for each second of sound.
        ("qwen2.5", [("VIDEO", 288), ("AUDIO", 50)] * 2),
        ("qwen3", [("VIDEO", 144), ("AUDIO", 13)] * 4),
        ("gemma", [("VIDEO", 64)] * 5 + [("AUDIO", 100)]),
        ("gemma-deaf", [("VIDEO", 64)] * 5),
        ("llava", [("VIDEO", 8 * 17)]),
    ],
)
def test_picture_and_sound_are_marked_in_their_order(name, runs, families, tmp_path):
    path = write_clip(tmp_path / "clip.mov", frames=16, rate=4, sound_seconds=4, size=(48, 48))
    found = [
        (Modality(kind).name, len(list(run)))
        for kind, run in groupby(prefix_of(families(name), path).modality.tolist())
    ]
    assert [run for run in found if run[0] != "TEXT"] == runs


def test_long_sound_is_heard_whole_or_refused(families, tmp_path):
    path = write_clip(tmp_path / "long.mov", frames=4, rate=1, sound_seconds=302)
    assert prefix_of(families("qwen2.5"), path).counts()["audio"] == 302 * 25
    with pytest.raises(InputError, match=r"long\.mov: 302\.0 s of sound, but Gemma 4 hears at most 30 s"):
        prefix_of(families("gemma"), path)


def test_clips_are_read_side_by_side(families):
    sense = senses_of(families("gemma"), CLIP)["video"]
    with ThreadPoolExecutor(4) as threads:
        batches = list(threads.map(lambda _: sense.read(), range(8)))
    torch.testing.assert_close(list(map(dict, batches)), [dict(sense.read())] * 8, rtol=0, atol=0)


@pytest.mark.parametrize(("name", "tag"), [("qwen2.5", "<|im_end|>"), ("gemma", "<turn|>"), ("llava", "</s>")])
def test_the_end_of_a_turn_ends_an_answer(name, tag, families):
    assert families(name).tokenizer.decode(families(name).end_tokens[0]) == tag


@pytest.mark.parametrize("name", MODELS)
def test_bfloat16_runs_and_keeps_the_positions(name, folders, families, uneven_clip):
    half = load(folders(name), "bfloat16")
    assert torch.equal(prefix_of(half, uneven_clip).positions, prefix_of(families(name), uneven_clip).positions)
    assert our_logits(half, [uneven_clip])[0].isfinite().all()


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3"])
def test_a_thinker_saved_on_its_own_loads(name, folders, families, uneven_clip, tmp_path):
    stock_model(name, folders(name)).save_pretrained(tmp_path)
    transformers.AutoProcessor.from_pretrained(folders(name)).save_pretrained(tmp_path)
    assert find_checkpoint(str(tmp_path)).base.family.endswith("_thinker")
    assert_close(our_logits(load(tmp_path), [uneven_clip]), our_logits(families(name), [uneven_clip]))


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3", "gemma", "llava"])
@pytest.mark.parametrize(
    ("edit", "cause"),
    [(without("layers.0.self_attn.q_proj"), "missing"), (lambda old: old | {"stray.weight": torch.ones(1)}, "unused")],
)
def test_a_missing_or_stray_tensor_fails(name, edit, cause, folders, tmp_path):
    folder = shutil.copytree(folders(name), tmp_path / "model")
    edit_tensors(folder / "model.safetensors", edit)
    with pytest.raises(InputError, match=f"{cause}: "):
        load(folder)


def test_attention_that_is_not_implemented_is_refused():
    states = torch.zeros(1, 1, 1, 4)
    with pytest.raises(InputError, match="soft-capped attention"):
        packed_attention(torch.nn.Identity(), states, states, states, None, clips=[], softcap=50.0)
