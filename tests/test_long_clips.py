import json
import tracemalloc
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support.running import replicas_here, run_job, suite_here
from transformers.models.qwen2_vl.video_processing_qwen2_vl import smart_resize

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import read_options
from avconflict.harness.configuration import Configuration
from avconflict.harness.datatools import cores
from avconflict.harness.datatools.recordings import TwoSounds
from avconflict.harness.media import clip as clips
from avconflict.harness.media import decode
from avconflict.harness.media.check import CheckedClip
from avconflict.harness.media.clip import Clip, open_clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.helpers import Decoding
from avconflict.harness.media.perturbations import Cut, Inputs, Perturbation
from avconflict.harness.model.checkpoints import BaseWeights, find_checkpoint
from avconflict.harness.model.intake import Capacity, intake_of, qwen_frame_count, qwen_frame_size, refuse_settings
from avconflict.harness.model.kinds import Model
from avconflict.models import runner
from avconflict.models.families import qwen2_5_omni

TEN_MINUTES = CheckedClip("picture", "sound", [], [], 18_000, 1080, 1920, 600, 600)


def write_pan(path, frames, size=(64, 96), rate=10, sound_seconds=0, codec="libx264", **options):
    random = np.random.default_rng(0)
    texture = random.integers(0, 256, (size[0] // 8, size[1] // 8 + frames, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    with av.open(path, "w") as file:
        picture = file.add_stream(codec, rate=rate, height=size[0], width=size[1], options=options)
        if sound_seconds:
            sound = file.add_stream("pcm_s16le", rate=16000, layout="mono")
            noise = random.integers(-9000, 9000, (1, 16000 * sound_seconds), np.int16)
            samples = av.AudioFrame.from_ndarray(noise, layout="mono")
            samples.rate = 16000
            file.mux(sound.encode(samples))
        for left in range(frames):
            file.mux(picture.encode(av.VideoFrame.from_ndarray(texture[:, left : left + size[1]].copy())))
        file.mux(picture.encode())
    return path


@pytest.fixture(scope="module")
def models(folders, families):
    return lambda name: (families(name), find_checkpoint(str(folders(name))))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write_pan(tmp_path_factory.mktemp("large") / "a.mov", 8, (720, 1280), 2, 4, preset="ultrafast")


@pytest.mark.parametrize(
    ("name", "codec", "settings", "skips"),
    [
        ("a.mp4", "libx264", "keyint=20:b-adapt=0", True),
        ("a.mkv", "libx264", "keyint=20:b-adapt=0:open-gop=1", True),
        ("a.ts", "libx264", "keyint=20:b-adapt=0:interlaced=1", True),
        ("a.mp4", "libx265", "keyint=20:b-adapt=0:log-level=none", True),
        ("a.mp4", "libx265", "keyint=20:b-adapt=0:log-level=none:temporal-layers=3", False),
    ],
)
def test_skipping_unused_frames_changes_no_pixel(name, codec, settings, skips, tmp_path, monkeypatch):
    path = write_pan(tmp_path / name, 50, codec=codec, **{f"{codec[3:]}-params": settings})
    with av.open(path) as file:
        every = np.array([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    clip = Clip(path)
    for picks in (list(range(start, 50, 7)) for start in range(7)):
        assert np.array_equal(clip.frames(picks), every[picks])
    decoded, intact = [], decode.intact
    monkeypatch.setattr(decode, "intact", lambda *given: (decoded.append(1) or frame for frame in intact(*given)))
    clip.frames([16])
    assert (len(decoded) < 12) == skips


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"x264-params": "keyint=15:intra-refresh=1"}),
        ("a.mpg", "mpeg2video", {"g": "12", "bf": "2"}),
    ],
)
def test_frames_that_a_seek_misses_are_those_of_a_full_decode(name, codec, options, tmp_path):
    path = write_pan(tmp_path / name, 60, rate=25, codec=codec, **options)
    with av.open(path) as file:
        every = np.array([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    clip = Clip(path)
    assert np.array_equal([clip.frames([index])[0] for index in range(60)], every)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
def test_stretches_decoded_side_by_side_give_the_same_frames(name, tmp_path):
    path, picks = write_pan(tmp_path / name, 100, rate=1, g="12"), [99, 0, 50, 51, 0, 20, 75]
    with av.open(path) as file:
        every = np.array([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
    assert np.array_equal(Clip(path, decoding=Decoding(2)).frames(picks), every[picks])


@pytest.mark.parametrize("perturb", [None, Perturbation.parse("freeze")])
def test_frames_are_not_held_at_full_size(perturb, large, monkeypatch):
    monkeypatch.setattr(clips, "PIXELS_AT_ONCE", 1)
    clip = open_clip(ClipFiles.of(large), Inputs(perturb=perturb))
    tracemalloc.start()
    frames = clip.frames([*range(8)] * 2, (9, 16))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert frames.shape == (16, 9, 16, 3) and peak < 6 * 720 * 1280 * 3


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3", "gemma", "llava"])
def test_frames_shrunk_as_they_are_decoded_equal_the_stock_processors(name, models, large, monkeypatch):
    monkeypatch.setattr(qwen2_5_omni, "VALUES_AT_ONCE", 1)
    family, checkpoint = models(name)
    picks = family.frame_picks(Clip(large).info.video, 4)
    stock = transformers.AutoProcessor.from_pretrained(checkpoint.base.folder())
    options = getattr(stock, "videos_kwargs", {}) | {"do_sample_frames": False, "return_tensors": "pt"}
    expected = stock.video_processor([Clip(large).frames(picks)], **options)["pixel_values_videos"]
    read = family.senses(Clip(large), Inputs(frames=4), None)["video"].read()
    ours = family.distorted("video", read, family.takes, lambda values: values)["pixel_values_videos"]
    assert torch.equal(ours, expected)


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3"])
def test_the_tower_gives_the_same_in_parts_and_the_settings_set_the_tokens(name, models, large, monkeypatch):
    def answer():
        return run_job(*models(name), [large], top=512, fps=3, max_frames=7, max_pixels=10_000, max_seconds=3)[0]

    whole = answer()
    monkeypatch.setattr(qwen2_5_omni, "VALUES_AT_ONCE", 1)
    assert dict(answer().top[0]) == pytest.approx(dict(whole.top[0]), abs=1e-5)
    # Three pairs of frames, each of 2 by 4 tokens.
    assert (whole.input_tokens["video"], whole.input_tokens["audio"]) == (24, 3 * (25 if name == "qwen2.5" else 13))


@given(st.integers(28, 4000), st.integers(28, 4000), st.integers(1, 512), st.integers(4096, 10**6))
def test_qwens_frame_size_is_the_makers_and_keeps_a_budget(height, width, pairs, budget):
    most = max(min(768 * 784, int(128_000 * 784 * 0.9) // pairs), int(128 * 784 * 1.05))
    assert qwen_frame_size((height, width), 2 * pairs, 28, None) == smart_resize(height, width, 28, 128 * 784, most)
    small = qwen_frame_size((height, width), 2 * pairs, 28, budget)
    assert small[0] * small[1] <= budget or min(small) == 28


def test_frame_counts():
    settings = [{}, {"fps": 0.5}, {"max_frames": 1001}, {"max_frames": 7}, {"frames": 10}, {"fps": 0.001}]
    assert [qwen_frame_count(18_000, 600, Inputs(**own)) for own in settings] == [768, 300, 1000, 6, 10, 4]
    assert [Inputs(**own).frame_count(32, 18_000, 600) for own in settings] == [32, 300, 32, 7, 10, 1]


def test_a_clip_cut_short_is_its_start(large):
    whole, cut = Clip(large), Clip(large, cut=Cut(1.2, 1.2))
    assert (cut.info.video.frames, cut.info.video.fps) == (3, 2)
    assert np.array_equal(cut.frames([2]), whole.frames([2])) and np.array_equal(cut.sound(), whole.sound()[:19_200])
    assert cut.picture_key != whole.picture_key and cut.sound_key != whole.sound_key
    with pytest.raises(InputError, match="opens the file itself"):
        _ = cut.path


@pytest.mark.parametrize("mute", [False, True])
def test_a_cut_of_the_sound_leaves_the_picture_and_shares_no_sound(mute, large):
    limits = [{}, {"max_sound_seconds": 1}, {"max_sound_seconds": 2}, {"max_sound_seconds": 4, "max_seconds": 3}]
    given = [open_clip(ClipFiles.of(large), Inputs(mute=mute, **own)) for own in limits]
    assert [(clip.info.video.seconds, len(clip.sound()) / 16_000) for clip in given] == [(4, 4), (4, 1), (4, 2), (3, 3)]
    assert len({clip.sound_key for clip in given}) == 4 and len({clip.picture_key for clip in given}) == 2


def test_sound_cut_at_300_s_is_what_qwens_stock_processor_keeps(models, tmp_path):
    clip = open_clip(ClipFiles.of(write_pan(tmp_path / "a.mov", 2, sound_seconds=302)), Inputs(max_sound_seconds=300))
    family, checkpoint = models("qwen2.5")
    stock = transformers.AutoProcessor.from_pretrained(checkpoint.base.folder())
    expected = stock(text="<|AUDIO|>", audio=[Clip(clip.files).sound() / np.float32(32768)], return_tensors="pt")
    ours = family.senses(clip, Inputs(), None)["audio"].read()
    assert ours["feature_attention_mask"].sum() == expected["feature_attention_mask"].sum() == 30_000
    # The last window reaches past the end, which we pad with silence and they mirror.
    assert torch.equal(ours["input_features"][..., :29_999], expected["input_features"][..., :-1])


def test_settings_enter_keys_only_when_set_and_are_never_ignored():
    assert Inputs(fps=1).provenance() == Inputs().provenance() | {"fps": 1} and "fps" not in Inputs().provenance()
    with pytest.raises(InputError, match=r"--av-frames fixes .* with --av-max-frames"):
        read_options({"frames": 4, "max_frames": 8}, "--av-")
    with pytest.raises(InputError, match="--av-fps cannot be applied to mini models"):
        refuse_settings("mine", "mini", Inputs(fps=1))
    with pytest.raises(InputError, match="max pixels setting cannot be applied to worker"):
        Configuration(read_options({"model": ("worker:true",), "max_pixels": 5000}))


def test_what_will_not_fit_is_known_from_the_config(tmp_path):
    sizes = {"num_hidden_layers": 28, "hidden_size": 3584, "intermediate_size": 18944}
    text = sizes | {"num_attention_heads": 28, "num_key_value_heads": 4}
    (tmp_path / "config.json").write_text(json.dumps({"thinker_config": {"text_config": text}}))

    def causes(family, clip=TEN_MINUTES, gibibytes=80, **inputs):
        capacity = Capacity(BaseWeights("", family, True, (("", tmp_path),)), "bfloat16", lambda: gibibytes * 2**30)
        return " ".join(capacity.misfits(clip, Inputs(**inputs)))

    hour = replace(TEN_MINUTES, frames=108_000, picture_seconds=3600, sound_seconds=3600)
    assert "90,000 positions, but the model has 32,768; set --av-max-seconds=1245" in causes("qwen2_5_omni", hour)
    assert not causes("qwen2_5_omni", hour, max_seconds=1245) and not causes("qwen2_5_omni")
    assert "120,984 tokens" in causes("qwen2_5_omni", gibibytes=24)  # 384 pairs of 12 by 23, and 25 a second
    assert not causes("qwen2_5_omni", gibibytes=24, max_frames=64)
    assert "at most 30 s; set --av-max-seconds=30" in causes("gemma4_unified") and not causes("gemma4", max_seconds=30)
    assert not causes("gemma4", max_sound_seconds=30)
    assert "lower --av-max-frames" in causes("video_llava", fps=1) and not causes("video_llava")
    assert "8 windows" in intake_of("videollama2_qwen2").remark(TEN_MINUTES)
    quantized = {"thinker_config": {"text_config": text}, "quantization_config": {"bits": 4}}
    (tmp_path / "config.json").write_text(json.dumps(quantized))
    assert not causes("qwen2_5_omni", gibibytes=24) and causes("qwen2_5_omni", gibibytes=16)


def test_all_that_will_not_fit_is_named_before_a_model_loads_and_a_cut_is_noted(models, tmp_path, monkeypatch):
    (tmp_path / "videos").mkdir()
    for name, seconds in {"a": 31, "b": 32, "c": 2}.items():
        write_pan(tmp_path / "videos" / f"{name}.mov", seconds, rate=1, sound_seconds=seconds)
    rows = [{"video": f"{name}.mov", "question": "Rain?", "answer": "No"} for name in "abc"]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    options = ["--av-data=rows.json", f"--av-model=g={models('gemma')[1].base.source}", "--av-max-frames=2"]
    with monkeypatch.context() as patch:
        patch.delattr(runner, "load_family")
        output = suite_here(tmp_path, *options).output
    assert "a.mov, on g: 31.0 s" in output and "b.mov, on g: 32.0 s" in output and "c.mov" not in output
    cuts = "--av-max-seconds=3", "--av-max-sound-seconds=1"
    results = json.dumps(suite_here(tmp_path, *options, *cuts, "--av-max-new-tokens=1").results)
    assert "in 3 of 3 clips only the first 1 s of sound" in results and '"max_sound_seconds": 1' in results
    assert "in 2 of 3 clips only the first 3 s are given" in results and '"max_seconds": 3' in results


def test_a_job_holds_fewer_clips_the_longer_they_are():
    def sizes(pictures, seconds):
        asked = [SimpleNamespace(files=picture) for picture in pictures]
        return list(
            map(len, Model("", "").shares(SimpleNamespace(picture_of=str, seconds_of=lambda _: seconds), asked))
        )

    assert [sizes("abcdefgh", seconds) for seconds in (30, 60, 600)] == [[8], [4, 4], [1] * 8]
    assert [sizes("aaaa", seconds) for seconds in (60, 480, 3600)] == [[4], [2, 2], [1] * 4]


def test_the_data_tools_give_a_large_file_time_by_its_size(tmp_path, monkeypatch):
    limits, small, large = [], tmp_path / "small.mp4", tmp_path / "large.mp4"
    small.touch()
    with large.open("wb") as file:
        file.truncate(100 * 10**6)
    monkeypatch.setattr(cores, "time_limit", lambda seconds: nullcontext(limits.append(seconds)))
    with replicas_here(), cores.open_cores() as pool:
        cores.on_all_cores(pool, "Reading", str, [small, large])
        assert limits == [300, 800]
        cores.on_all_cores(pool, "Comparing", str, [TwoSounds(small, large)], TwoSounds.files)
        assert limits[2:] == [800]


class Mirrored(Perturbation):
    def frames(self, clip, indices):
        return clip.frames(indices)[:, :, ::-1]


class Backwards(Perturbation):
    def frames(self, clip, indices):
        return clip.frames([clip.info.video.frames - 1 - index for index in indices])


@pytest.fixture
def avi(tmp_path, monkeypatch):
    """It has no timestamps, and a perturbation gets four of its 40 frames at a time."""
    monkeypatch.setattr(clips, "PIXELS_AT_ONCE", 4 * 64 * 96)
    monkeypatch.setattr("avconflict.harness.base.registry.origin", lambda *_: {})
    return write_pan(tmp_path / "a.avi", 40)


@pytest.mark.parametrize("perturb", [Mirrored(name="mirrored"), Perturbation.parse("freeze")])
def test_a_file_without_timestamps_is_decoded_once_for_all_a_perturbations_batches(perturb, avi, monkeypatch):
    passes, count = [], decode._find_by_counting
    monkeypatch.setattr(decode, "_find_by_counting", lambda *arguments: passes.append(1) or count(*arguments))
    clip = open_clip(ClipFiles.of(avi), Inputs(perturb=perturb))
    assert len(clip.even_frames(16)) == 16 and len(passes) == 1
    assert Clip(clip.path).info.video.frames == 40 and len(passes) == 2


@pytest.mark.parametrize("perturb", [Mirrored(name="m"), Backwards(name="b"), Perturbation.parse("freeze")])
def test_batches_of_such_a_file_equal_one_call_in_any_order(perturb, avi):
    plain, changed = Clip(avi), open_clip(ClipFiles.of(avi), Inputs(perturb=perturb))
    for picks in (range(40), [0, 3, 3, 3, 3, 20, 39, 5, 1, 39, 7], range(38, 0, -3)):
        assert np.array_equal(changed.frames(picks), perturb.frames(plain, picks))


def test_a_frame_dropped_after_the_last_batch_is_still_noticed(avi, monkeypatch):
    clip, whole = open_clip(ClipFiles.of(avi), Inputs(perturb=Mirrored(name="m"))), decode._decode
    monkeypatch.setattr(decode, "_decode", lambda *arguments: islice(whole(*arguments), 39))
    with pytest.raises(InputError, match="39 of 40 frames"):
        clip.frames(range(12))
