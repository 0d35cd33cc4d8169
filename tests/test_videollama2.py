"""VideoLLaMA2 against the values that its makers' code gives on a small seeded checkpoint."""

import hashlib
import json
from functools import cache

import numpy as np
import pytest
import torch
from support.families import step_logits
from support.oracle import CLIPS, PLAIN, expected, load, oracle_checkpoint
from support.running import command_here

from avconflict.harness.base.errors import InputError
from avconflict.harness.media.clip import SAMPLE_RATE, Clip, even_picks
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.variants import Fusion
from avconflict.models.engine import Query, generate
from avconflict.models.tokens import Modality
from avconflict.models.videollama2.sound import filterbank, log_mel, stretches, windowed, windows

VISIBLE = PLAIN["cases"]["long.visible"]["question"]
TIGHT, END_TO_END = 1e-4, 0.01
each_clip = pytest.mark.parametrize("clip", CLIPS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return oracle_checkpoint(tmp_path_factory)


@pytest.fixture(scope="module")
def family(folder):
    return load(folder)


@cache
def features(family, clip, sense, mute=False):
    chosen = family.senses(Clip(CLIPS[clip], mute=mute), Inputs(), None)[sense]
    return chosen.encode(chosen.read())


def prefix_of(family, picture, sound, *, tight=False):
    """`tight` puts the stored media tokens in place of ours."""
    heard = {"audio": features(family, sound, "audio")} if sound else {}
    prefix = family.prefix({"video": features(family, picture, "video"), **heard}, Inputs())
    if tight:
        prefix.embeds[prefix.modality == Modality.VIDEO] = expected(f"stages_{picture}")["connector_output"]
    if tight and sound:
        prefix.embeds[prefix.modality == Modality.AUDIO] = expected(f"stages_{sound}")["audio_projector_output"]
    return prefix


def ask(family, prefix, questions, steps, decoder="greedy"):
    queries = [Query(family.question_ids(question, Inputs()), steps, Decoder.parse(decoder)) for question in questions]
    return generate(family, [(prefix, queries)], top=512)


def gap(ours, theirs):
    assert ours.shape == theirs.shape
    return (ours.float() - theirs.float()).abs().max().item()


def test_the_checkpoint_has_the_bytes_that_the_makers_code_ran_on(folder):
    digests = {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in PLAIN["weights_sha256"]}
    assert digests == PLAIN["weights_sha256"]


def test_frame_picks_and_sound_windows_at_other_lengths():
    for frames, picks in PLAIN["frame_indices_by_frame_count"].items():
        assert even_picks(int(frames), 8) == picks
    for samples, spans in PLAIN["audio_windows_by_sample_count"].items():
        assert [[start, min(end, int(samples))] for start, end in windows(int(samples))] == spans


@each_clip
def test_picture_stages(family, clip):
    stored = expected(f"stages_{clip}")
    assert np.array_equal(Clip(CLIPS[clip]).even_frames(8), stored["frames"].numpy())
    pixels = family.senses(Clip(CLIPS[clip]), Inputs(), None)["video"].read()
    assert gap(pixels[:, :, ::7, ::7], stored["pixel_values"]) <= 1e-6
    seen = features(family, clip, "video")
    assert gap(seen[:, ::5], stored["vision_features"]) <= 1e-4
    assert gap(family.connector.video(seen), stored["connector_output"].view(4, 169, -1)) <= 1e-4


@each_clip
def test_filterbank_stages(clip):
    stored = expected(f"stages_{clip}")
    assert gap(torch.tensor(Clip(CLIPS[clip]).with_end_padding().sound()), stored["waveform"]) <= 1
    sound = windowed(stored["waveform"].numpy())
    assert gap(log_mel(sound)[::11], stored["fbank_unrounded"]) <= 0.03
    assert gap(filterbank(sound), stored["fbank"]) <= 0.125
    assert (filterbank(sound).float() == stored["fbank"].float()).float().mean() >= 0.999


@each_clip
@pytest.mark.parametrize(("tight", "tolerances"), [(True, (1e-4, 1e-4)), (False, (0.1, 0.04))])
def test_beats_stages(family, clip, tight, tolerances):
    stored = expected(f"stages_{clip}")
    heard = family.beats(stored["fbank"]) if tight else features(family, clip, "audio")
    assert gap(heard.flatten(0, 1)[::11], stored["beats_output"]) <= tolerances[0]
    assert gap(family.connector.audio(heard), stored["audio_projector_output"].view(187, 8, -1)) <= tolerances[1]


def test_the_prompt_and_its_layout(family):
    prefix = prefix_of(family, "long", "long")
    assert prefix.modality.tolist() == [Modality.TEXT] * 14 + [Modality.VIDEO] * 676 + [Modality.AUDIO] * 1496
    assert family.actc_totals(Inputs()) == {Modality.VIDEO: 676, Modality.AUDIO: 1496}
    assert family.end_tokens == (511, 509)
    for case in PLAIN["cases"].values():
        assert torch.equal(prefix.embeds[:14], family.text(case["input_ids"][:14], range(14)).embeds)
        assert family.question_ids(case["question"], Inputs()) == case["input_ids"][15:]


@each_clip
@pytest.mark.parametrize(("tight", "tolerance"), [(True, TIGHT), (False, END_TO_END)])
def test_greedy_tokens_and_their_logits(family, clip, tight, tolerance):
    cases = {name: case for name, case in PLAIN["cases"].items() if case["clip"] == clip}
    answers = ask(family, prefix_of(family, clip, clip, tight=tight), [case["question"] for case in cases.values()], 8)
    for (name, case), answer in zip(cases.items(), answers, strict=True):
        assert (answer.tokens, answer.text) == (case["greedy_tokens"], case["greedy_text"])
        assert gap(step_logits(answer.top), expected("plain_logits")[name]) <= tolerance


@each_clip
def test_tokens_under_the_repetition_penalty(family, clip):
    cases = [case for case in PLAIN["cases"].values() if case["clip"] == clip]
    questions = [case["question"] for case in cases]
    answers = ask(family, prefix_of(family, clip, clip), questions, 8, "greedy:repetition_penalty=1.05")
    assert [answer.tokens for answer in answers] == [case["tokens_with_repetition_penalty"] for case in cases]


@pytest.mark.parametrize(("tight", "tolerance"), [(True, TIGHT), (False, END_TO_END)])
@pytest.mark.parametrize(("picture", "sound"), [("long", "short"), ("short", "long")])
def test_swapped_inputs(family, picture, sound, tight, tolerance):
    (answer,) = ask(family, prefix_of(family, picture, sound, tight=tight), [VISIBLE], 1)
    assert gap(step_logits(answer.top), expected("plain_logits")[f"{picture}_video_{sound}_audio"]) <= tolerance


def test_muting_changes_the_logits(family):
    muted = {"video": features(family, "long", "video"), "audio": features(family, "long", "audio", mute=True)}
    (answer,) = ask(family, family.prefix(muted, Inputs()), [VISIBLE], 1)
    assert gap(step_logits(answer.top), expected("plain_logits")["long.visible"][:1]) > 0.5


def test_ask_gives_the_makers_answer(folder, tmp_path):
    options = "--json", "--top=512", "--max-new-tokens=8", "--devices=cpu", f"--cache={tmp_path}"
    finished = command_here(tmp_path, "ask", folder, CLIPS["long"], VISIBLE, *options)
    assert finished.status == 0, finished.output
    (row,) = json.loads(finished.output)
    assert row["tokens"] == PLAIN["cases"]["long.visible"]["greedy_tokens"]
    assert gap(step_logits(row["top"]), expected("plain_logits")["long.visible"]) <= END_TO_END


def test_one_frame_is_refused(family):
    with pytest.raises(InputError, match="at least 2"):
        family.senses(Clip(CLIPS["short"]), Inputs(frames=1), None)


@pytest.mark.parametrize(("form", "video", "audio"), [("paired", 3, 3), ("full", 676, 1496)])
def test_a_timed_fusion_takes_two_frames_a_step_and_the_sound_as_it_plays(family, monkeypatch, form, video, audio):
    fusion = Fusion(form=form, steps=3)
    senses = family.fused_senses(Clip(CLIPS["short"]), Inputs(), fusion)
    encoded = {name: sense.encode(sense.read()) for name, sense in senses.items()}
    assert (len(encoded["video"]), len(encoded["audio"])) == (6, 20)  # 3.1 s, in rows of 0.16 s
    monkeypatch.setattr(family, "connector", family.copy_connector(family.connector, fusion))
    assert family.prefix(encoded, Inputs()).counts() == {"text": 14, "video": video, "audio": audio}


@pytest.mark.parametrize(("samples", "rows"), [(0, [1]), (100, [1]), (2561, [2]), (70 * SAMPLE_RATE, [146, 146, 146])])
def test_timed_stretches_are_short_and_join_into_the_whole_sound(samples, rows):
    sound = np.random.default_rng(0).integers(-9000, 9000, samples, dtype=np.int16)
    pieces = [log_mel(stretch) for stretch in stretches(sound)]
    assert [len(piece) / 16 for piece in pieces] == rows
    assert gap(torch.cat(pieces), log_mel(np.pad(sound, (0, 3000)))[: 16 * sum(rows)]) <= 1e-4
