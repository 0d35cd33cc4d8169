"""Clips whose sound is a file of its own, or that are given with one sense only."""

import json
import shlex
import shutil
import sys
import wave
from contextlib import closing
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.external import CLIPS, MEDIA, ask
from support.oracle import shallow_checkpoint
from support.running import replicas_here, run_job
from support.stand_in_server import senses
from support.suite import command
from support.tiny_gemma import write_deaf_gemma4, write_gemma4
from support.tiny_mini import write_tiny_mini
from support.tiny_omni import write_qwen3_omni

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import Options
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.mechanism.probes import Probe, ProbedClip
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.for_programs import video_file
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.jobs import Answer, ClipRequests
from avconflict.harness.model.kinds import CLIPS_PER_JOB, TWINS_PER_JOB, Model, Setup
from avconflict.harness.model.runner import Ask, Runner
from avconflict.harness.model.specs import parse_model
from avconflict.harness.model.variants import Fusion
from avconflict.models.loading import load_family
from avconflict.models.probes import lens, patching, readout
from avconflict.models.probes.subject import Subject
from avconflict.models.runner import RunningJob
from avconflict.models.tokens import Modality
from avconflict.models.videollama2.sound import filterbank, middle

VIDEO = CLIPS[0]
NOISE = np.random.default_rng(0).integers(-9000, 9000, 24_000, np.int16)
PICTURE_ONLY, SOUND_ONLY = ClipFiles(VIDEO, None), ClipFiles(None, VIDEO)
WRITERS = {"mini": write_tiny_mini, "qwen3": write_qwen3_omni, "gemma": write_gemma4, "deaf": write_deaf_gemma4}
REPORTER = """
class Reporter:
    optional = ("video", "audio")

    def answer(self, clip, prompts):
        return [f"{clip.has_picture} {clip.has_sound and len(clip.sound())}"]

class Deaf(Reporter):
    hears = False

class ByPath:
    def answer(self, clip, prompts):
        return [f"{clip.path.name} {len(type(clip)(clip.path).sound())}"]
"""


def write_wav(path, samples):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return path


@pytest.fixture
def wav(tmp_path):
    return write_wav(tmp_path / "sound.wav", NOISE)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    @cache
    def model(name):
        writer = WRITERS.get(name)
        folder = writer(tmp_path_factory.mktemp(name)) if writer else shallow_checkpoint(tmp_path_factory)
        checkpoint = find_checkpoint(str(folder))
        return load_family(checkpoint.base, "float32", ["cpu"]), checkpoint

    return model


def logits(answer):
    return torch.tensor([logit for _, logit in sorted(answer.top[0])])


@torch.inference_mode()
def features(family, files, fusion):
    return {name: s.encode(s.read()) for name, s in family.fused_senses(Clip(files), Inputs(), fusion).items()}


def test_a_clip_gives_what_is_given_and_nothing_else(wav):
    both = Clip(ClipFiles(VIDEO, wav))
    assert np.array_equal(both.sound(), NOISE) and np.array_equal(both.frames([1]), Clip(VIDEO).frames([1]))
    assert both.info.notes == ("the sound is shorter than the picture",)
    assert np.array_equal(Clip(ClipFiles(VIDEO, wav), mute=True).sound(), 0 * NOISE)
    with pytest.raises(InputError, match="given without sound"):
        Clip(PICTURE_ONLY, mute=True).sound()
    with pytest.raises(InputError, match="given without a picture"):
        Clip(SOUND_ONLY, blank=True).frames([0])
    assert np.array_equal(Clip(both.path).sound(), NOISE)
    with pytest.raises(InputError, match=r"no_audio\.mp4: no audio track"):
        Clip(ClipFiles(VIDEO, MEDIA / "no_audio.mp4"))


def test_the_key_follows_both_files_and_which_senses_are_given():
    first, second = Path("first"), Path("second")
    choices = [ClipFiles(picture, sound) for picture in (first, second, None) for sound in (first, second, None)]
    keys = [files.content({first: "1", second: "2"}) for files in choices]
    assert keys[0] == "1" and len(set(keys)) == len(keys)
    for files, key in zip(choices, keys, strict=True):
        assert (files.content({first: "1", second: "edited"}) != key) == (second in files.paths)


def test_a_withheld_sense_leaves_its_tokens_out_and_the_rest_as_they_were(models):
    family, checkpoint = models("mini")
    whole, seen, heard = (a.input_tokens for a in run_job(family, checkpoint, [VIDEO, PICTURE_ONLY, SOUND_ONLY]))
    assert min(whole.values()) > 0 and (seen, heard) == (whole | {"audio": 0}, whole | {"video": 0})
    both, picture = (family.prefix(features(family, f, Fusion()), Inputs()) for f in (VIDEO, PICTURE_ONLY))
    assert torch.equal(picture.embeds, both.embeds[both.modality != Modality.AUDIO])


def test_a_sound_file_is_heard_as_the_same_sound_in_the_video_would_be(models, wav, tmp_path):
    own = write_wav(tmp_path / "own.wav", Clip(VIDEO).sound())
    clips = [VIDEO, ClipFiles(VIDEO, own), ClipFiles(VIDEO, wav)]
    whole, same, other = map(logits, run_job(*models("mini"), clips, top=512))
    torch.testing.assert_close(same, whole, atol=1e-4, rtol=0)
    assert (other - whole).abs().max() > 1e-3


def test_videollama2_hears_a_lone_sound_whole_and_one_with_a_picture_in_windows(models, wav):
    alone, joined, silent = (
        models("videollama2")[0].senses(Clip(files), Inputs(), None)
        for files in (ClipFiles(None, wav), ClipFiles(VIDEO, wav), PICTURE_ONLY)
    )
    assert (alone.keys(), silent.keys()) == ({"audio"}, {"video"}) and alone["audio"].key != joined["audio"].key
    for heard, sound in (alone, NOISE), (joined, np.tile(NOISE, 8)):  # Each window covers so short a sound.
        assert torch.equal(heard["audio"].read()[0], filterbank(np.pad(sound, (0, 480_000 - len(sound)))))
    assert middle(np.arange(480_010)).tolist() == list(range(5, 480_005))


@pytest.mark.parametrize(("name", "form"), [("mini", "paired"), ("videollama2", "full")])
@pytest.mark.parametrize("withheld", [Modality.VIDEO, Modality.AUDIO])
def test_a_timed_variant_takes_a_withheld_sense_as_tokens_of_zeros(name, form, withheld, models, monkeypatch):
    family, fusion = models(name)[0], Fusion(form=form, steps=4)
    monkeypatch.setattr(family, "connector", family.copy_connector(family.connector, fusion).requires_grad_(False))
    family.connector.time_embedding.normal_()
    both = features(family, VIDEO, fusion)
    alone = features(family, SOUND_ONLY if withheld == Modality.VIDEO else PICTURE_ONLY, fusion)
    assert alone.keys() == both.keys() - {withheld.name.lower()}
    prefix = family.prefix({sense: both[sense] for sense in alone}, Inputs())
    assert not torch.equal(prefix.embeds, family.prefix(both, Inputs()).embeds)
    project = family.connector.project
    monkeypatch.setattr(family.connector, "project", lambda sense, values: project(sense, values) * (sense != withheld))
    assert torch.equal(prefix.embeds, family.prefix(both, Inputs()).embeds)
    assert withheld not in prefix.modality


def test_text_alone_is_the_makers_prompt_with_no_tag(models):
    family, checkpoint = models("videollama2")
    (answer,) = run_job(family, checkpoint, [ClipFiles(None, None)], top=512)
    messages = [{"role": "user", "content": "\nRain?"}]
    ids = family.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt").input_ids
    torch.testing.assert_close(logits(answer), family.model(ids).logits[0, -1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["mini", "qwen3", "gemma"])
@pytest.mark.parametrize(("clip", "alpha", "form"), [(PICTURE_ONLY, 1, "eq2-video"), (SOUND_ONLY, 3, "eq2-audio")])
def test_with_one_sense_a_decoder_contrasts_that_one_with_its_own_alpha(name, clip, alpha, form, models):
    def scores(decoder):
        return logits(run_job(*models(name), [clip], decoder, top=10_000, frames=2)[0])

    settings = "alpha_v=1,alpha_a=3,tau=0,beta=0"
    avcd, vcd = scores(f"avcd:{settings},dominant=language"), scores(f"vcd-star:{settings}")
    torch.testing.assert_close(avcd, scores(f"avcd:alpha={alpha},tau=0,beta=0,form={form}"))
    torch.testing.assert_close(vcd, scores(f"vcd:alpha={alpha},beta=0"))
    plain = scores("greedy")
    assert all((other - plain).abs().max() > 1e-3 for other in (avcd, vcd, scores("mad")))


@pytest.mark.parametrize("setting", ["form=eq2-audio", "form=eq2-both", "form=eq11", "dominant=audio"])
def test_a_decoder_that_names_a_withheld_sense_fails_on_that_clip_alone(setting, models):
    whole, seen = run_job(*models("mini"), [VIDEO, PICTURE_ONLY], f"avcd:{setting}")
    assert isinstance(whole, Answer) and "needs audio, and this clip is given without" in seen.cause


@pytest.mark.parametrize("decoder", ["avcd:tau=0", "vcd", "vcd-star:tau=0"])
def test_with_text_alone_there_is_nothing_to_contrast(decoder, models):
    plain, contrasted = (run_job(*models("deaf"), [SOUND_ONLY], d, steps=3)[0] for d in ("greedy", decoder))
    assert (contrasted.tokens, contrasted.decoding["passes"]) == (plain.tokens, 3)


@pytest.mark.parametrize("name", ["mini", "qwen3", "deaf"])
@torch.no_grad()
def test_probes_see_the_same_logits_as_answers_do(name, models, monkeypatch):
    monkeypatch.setattr(readout, "MAX_LEAD_IN", 0)
    subject = Subject(models(name)[0])
    subject.use(None, Inputs(frames=2))
    clips = [PICTURE_ONLY, SOUND_ONLY]
    for clip, answer in zip(clips, run_job(*models(name), clips, top=10_000, frames=2), strict=True):
        result = lens.run(subject, Probe("", (ProbedClip(clip, ("Rain?",)),)))
        assert result["questions"][0]["gap"][-1] == pytest.approx(float(subject.readout.gap(logits(answer))), abs=1e-4)
        assert result["survival"] is None
    assert patching.run(subject, Probe("", tuple(ProbedClip(c, ("Rain?",)) for c in clips), {"heads": []})) is None


@pytest.mark.parametrize("name", ["plain.mp4", "cut_by_copy.mp4", "vp9_opus.webm", "no_audio.mp4"])
def test_another_program_gets_a_video_with_the_given_sound_or_none(name, wav, tmp_path):
    joined = Clip(video_file(Clip(ClipFiles(MEDIA / name, wav)), tmp_path))
    assert np.array_equal(joined.sound(), NOISE) and joined.info.audio.starts_at == pytest.approx(0, abs=0.01)
    assert np.array_equal(joined.even_frames(4), Clip(MEDIA / name).even_frames(4))
    assert senses(video_file(Clip(ClipFiles(MEDIA / name, wav), mute=True, blank=True), tmp_path)) == (False, False)
    assert senses(video_file(Clip(ClipFiles(MEDIA / name, None), mute=True), tmp_path)) == (True, None)


def test_a_worker_is_asked_without_a_sense_only_if_it_says_that_it_can_be(wav, tmp_path):
    shutil.copy(Path(__file__).parent / "support" / "scripted_worker.py", tmp_path / "serve.py")
    worker = f"worker:{shlex.quote(sys.executable)} -S serve.py"
    with pytest.raises(InputError, match=r'given without audio.*lists "audio" in its `optional`'):
        ask(tmp_path, worker, "copy", "copy", clips=[VIDEO, PICTURE_ONLY])
    assert not (tmp_path / "seen.mp4").exists()
    asked = ask(tmp_path, f"{worker} optional", "copy", "show", clips=[PICTURE_ONLY, ClipFiles(None, wav)])
    given = [(bool(request["video"]), bool(request["audio"])) for request in map(json.loads, asked.texts)]
    assert given == [(True, False), (False, True)] and senses(tmp_path / "seen.mp4") == (True, None)


def test_a_python_model_gets_each_kind_of_clip_and_never_a_stale_answer(wav, tmp_path):
    (tmp_path / "own.py").write_text(REPORTER)
    clips = [ClipFiles(VIDEO, wav), PICTURE_ONLY, ClipFiles(None, wav)]
    first = ask(tmp_path, "python:own:Reporter", *"???", clips=clips, revision="1")
    assert first.texts == ["True 24000", "True False", "False 24000"]
    write_wav(wav, NOISE[:8000])
    second = ask(tmp_path, "python:own:Reporter", *"???", clips=clips, revision="1")
    assert (second.texts, second.work.cached) == (["True 8000", "True False", "False 8000"], 1)
    whole, joined = ask(tmp_path, "python:own:ByPath", *"??", clips=[VIDEO, clips[0]]).texts
    assert whole != joined == f"{VIDEO.name} 8000"


def test_the_notes_say_what_was_withheld_and_bad_files_are_listed_at_once(wav, tmp_path):
    (tmp_path / "own.py").write_text(REPORTER)
    deaf, clips = parse_model("python:own:Deaf", tmp_path), [PICTURE_ONLY, ClipFiles(None, wav)]
    with closing(Runner(Options(cache=tmp_path / "cache", devices="cpu"))) as runner, runner:
        runner.prepare([Ask(deaf, Setup(), clip, Prompt("?", 1)) for clip in clips])
        assert runner.notes(deaf, clips) == [
            "in 1 of 2 clips no audio is given",
            "in 1 of 2 clips no video is given",
            "in 1 of 2 clips there is only sound, which it cannot hear, so it was asked with the text alone",
        ]
        bad = [ClipFiles(VIDEO, tmp_path / "absent.wav"), ClipFiles(wav, None)]
        with pytest.raises(InputError, match=r"absent\.wav: no such file\n.*sound\.wav: no video track"):
            runner.prepare([Ask(deaf, Setup(), clip, Prompt("?", 1)) for clip in bad])


def test_ask_takes_a_sound_file_with_a_video_or_alone(wav, tmp_path):
    (tmp_path / "own.py").write_text(REPORTER)
    assert "True 24000" in command(tmp_path, "ask", "python:own:Reporter", VIDEO, "?", "--sound", wav).output
    alone = command(tmp_path, "ask", "python:own:Deaf", wav, "?").output
    assert "False 24000" in alone and "asked with the text alone" in alone


@given(st.lists(st.integers(1, 5) | st.integers(1, 300), max_size=20))
def test_jobs_are_bounded_and_cut_only_groups_that_are_too_large(sizes):
    groups = [[number] * size for number, size in enumerate(sizes)]
    clips = [ClipRequests(picture, Inputs(), ()) for group in groups for picture in group]
    jobs = [
        [clip.files for clip in job]
        for job in Model("", "").shares(SimpleNamespace(picture_of=str, seconds_of=lambda _: 10), clips)
    ]
    assert [clip for job in jobs for clip in job] == [clip for group in groups for clip in group]
    assert all(len(job) <= (TWINS_PER_JOB if len(set(job)) == 1 else CLIPS_PER_JOB) for job in jobs)
    assert [sum(number in job for job in jobs) for number in range(len(sizes))] == [
        -(-size // TWINS_PER_JOB) for size in sizes
    ]


def test_triplets_are_seen_once_each_though_they_do_not_fill_a_job_evenly(tiny_mini, wav, tmp_path, monkeypatch):
    model, jobs, calls, answer = parse_model(str(tiny_mini)), [], [], RunningJob.answer

    def watched(job):
        jobs.append(job)
        with job._family.vision.register_forward_hook(lambda *_: calls.append(1)):
            answer(job)

    monkeypatch.setattr(RunningJob, "answer", watched)
    pictures = list({Clip(path).picture_key: path for path in CLIPS[:12]}.values())[:4]
    clips = [ClipFiles(picture, sound) for sound in (wav, None, VIDEO) for picture in pictures]
    with replicas_here(), closing(Runner(Options(cache=tmp_path))) as runner, runner:
        runner.prepare(asks := [Ask(model, Setup(), clip, Prompt("?", 1)) for clip in clips])
        runner.answer(asks)
    assert (len(jobs), len(calls), runner.work.answered) == (2, 4, 12)
