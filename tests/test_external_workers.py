import json
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.external import CLIPS, MEDIA, ask
from support.live_run import is_running, wait_until
from support.stand_in_server import senses

from avconflict.harness.base.errors import InputError
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.for_programs import video_file
from avconflict.harness.media.perturbations import Inputs
from avconflict.models.external.runner import visible_devices

WORKER = f"worker:{shlex.quote(sys.executable)} -S serve.py"


@pytest.fixture
def folder(tmp_path):
    """Every test also checks that no process is left behind."""
    shutil.copy(Path(__file__).parent / "support" / "scripted_worker.py", tmp_path / "serve.py")
    (tmp_path / "pids").touch()
    yield tmp_path
    wait_until(lambda: not any(is_running(int(pid)) for pid in (tmp_path / "pids").read_text().split()), 60)


def starts(folder):
    return len((folder / "pids").read_text().splitlines())


def test_one_process_gets_every_clip_with_the_settings(folder, monkeypatch, capfd):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    asked = ask(folder, WORKER, "one", "two", "listen", inputs=Inputs("Be brief.", 4), devices="cpu")
    request = json.loads(asked.texts[1])
    assert request["video"] == str(CLIPS[1])
    assert request["questions"] == [{"text": "two", "max_new_tokens": 8}]
    assert (request["system_prompt"], request["frames"], request["gpus"]) == ("Be brief.", 4, "")
    assert not Path(request["audio"]).exists()
    assert asked.texts[2] == "16000 1 True"
    assert starts(folder) == 1
    assert "a stray print" in capfd.readouterr().err


def test_mute_and_blank_reach_the_files(folder):
    assert ask(folder, WORKER, "listen", "copy", inputs=Inputs(mute=True, blank=True)).texts[0] == "16000 1 False"
    assert senses(CLIPS[1]) == (True, True)
    assert senses(folder / "seen.mp4") == (False, False)


def test_a_deaf_worker_takes_clips_without_sound(folder):
    clips = [MEDIA / "no_audio.mp4"]
    asked = ask(folder, f"{WORKER} deaf", "one", clips=clips)
    assert json.loads(asked.texts[0])["audio"] is None
    assert asked.provenance["hears"] is False
    with pytest.raises(InputError, match="no audio track"):
        ask(folder, WORKER, "one", clips=clips)


def test_each_misbehaviour_costs_one_clip(folder):
    clips = sorted(CLIPS[:8], key=lambda path: Clip(path).info.video.fingerprint)
    questions = "fine", "hang", "crash", "garble", "refuse", "skip", "fine"
    texts = ask(folder, WORKER, *questions, clips=clips, timeout=2).texts
    assert [text.startswith("FAILED") for text in texts] == [question != "fine" for question in questions]
    assert "no reply within 2 s" in texts[1]
    assert "status 1" in texts[2] and "the kernel failed" in texts[2]
    assert "not a JSON object" in texts[3]
    assert "not today" in texts[4]
    assert "expected a list of 1 strings" in texts[5]


def test_a_worker_that_ends_between_clips_costs_none(folder):
    texts = ask(folder, f"{WORKER} one-shot", "one", "two").texts
    assert [json.loads(text)["question"] for text in texts] == ["one", "two"]
    assert starts(folder) == 2


@pytest.mark.parametrize(
    ("spec", "question", "message", "started"),
    [
        ("worker:./absent", "one", "could not start: ./absent: No such file", 0),
        (f"{WORKER} cannot-load", "one", "(?s)could not load: it exited with status 1.*no checkpoint here", 1),
        (f"{WORKER} stuck", "long" * 50_000, "could not load: it gave no reply within 3 s", 1),
        (WORKER, "refuse", "stopped after 3 clips in a row failed.*not today", 1),
    ],
    ids=["absent", "cannot-load", "stuck", "refuses"],
)
def test_an_unusable_worker_is_one_error(folder, spec, question, message, started):
    with pytest.raises(InputError, match=message):
        ask(folder, spec, *[question] * 6, timeout=0.5 if "stuck" in spec else None)
    assert starts(folder) == started


def test_answers_are_reused_only_while_weights_script_and_command_are_the_same(folder):
    def is_reused(spec=WORKER):
        return ask(folder, spec, "listen").work.cached == 1

    deep = folder / "weights" / "part" / "model.bin"
    deep.parent.mkdir(parents=True)
    deep.write_text("a")
    assert [is_reused(), is_reused(), is_reused(f"{WORKER} --flag")] == [False, True, False]
    deep.write_text("b")
    assert not is_reused()
    with (folder / "serve.py").open("a") as script:
        script.write("# edited\n")
    assert not is_reused()


def test_a_hung_worker_dies_with_a_killed_run(folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder))  # Nothing is left alive to remove the WAV.
    arguments = [sys.executable, "-m", "avconflict", "ask", WORKER, CLIPS[0], "hang"]
    with subprocess.Popen(arguments, cwd=folder, stderr=subprocess.DEVNULL) as run:
        wait_until((folder / "hanging").exists)
        for process in [*psutil.Process(run.pid).children(), run]:
            process.send_signal(signal.SIGKILL)
    assert starts(folder) == 1


@pytest.mark.parametrize(
    ("devices", "users", "expected"),
    [(["cuda:1"], None, "1"), (["cuda:1"], "4,6", "6"), (["cuda:0", "cuda:2"], "GPU-a,GPU-b,GPU-c", "GPU-a,GPU-c")],
)
def test_gpus_are_counted_within_the_users(devices, users, expected):
    assert visible_devices(devices, users) == expected


@pytest.mark.parametrize(
    "name",
    [
        "plain.mp4",
        "rotated_90.mp4",
        "odd_size.mp4",
        "vp9_opus.webm",
        "av1.mp4",
        "hevc_10bit.mp4",
        "cut_by_copy.mp4",
        "cover_art.mp4",
        "surround_51.mp4",
        "no_frame_count.mkv",
    ],
)
def test_a_control_changes_one_track_and_keeps_the_other(name, tmp_path):
    original = Clip(MEDIA / name)
    frames, sound = original.even_frames(4), original.sound()
    muted = Clip(video_file(Clip(MEDIA / name, mute=True), tmp_path))
    np.testing.assert_array_equal(muted.even_frames(4), frames)
    assert not muted.sound().any()
    assert len(muted.sound()) == pytest.approx(len(sound), abs=2048)  # AAC pads by up to two frames.
    blanked = Clip(video_file(Clip(MEDIA / name, blank=True), tmp_path))
    np.testing.assert_array_equal(blanked.even_frames(4), np.zeros_like(frames))
    np.testing.assert_array_equal(blanked.sound(), sound)
    assert blanked.info.video.frames == original.info.video.frames
    assert blanked.info.video.seconds == pytest.approx(original.info.video.seconds, abs=0.01)
