import shutil
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict

import av
import numpy as np
import pytest
from support.capped import capped
from support.made_up import write_json
from support.running import replicas_here
from support.suite import command
from support.swapped_sets import (
    assert_balanced,
    by_topic,
    contents,
    no_embedder,
    one_core,  # noqa: F401
    rows,
)
from support.toned_clips import MEDIA, damage_late, frames_of, sound_of, tone_of, write_clip

from avconflict import evaluate
from avconflict.harness.base.errors import InputError
from avconflict.harness.data.formats.layout import find_clip
from avconflict.harness.data.prompting import Prompting
from avconflict.harness.datatools.output import new_folder
from avconflict.harness.datatools.remix import Remix, prepare, write_remix
from avconflict.harness.datatools.swap import swap
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.inspection import probe
from avconflict.training.classes import with_classes
from avconflict.training.reading import read_clips

TONES = {
    "dog/a.mp4": 300,
    "dog/b.mp4": 400,
    "dog/deeper/c.mp4": 500,
    "car_horn/a.webm": 600,
    "car_horn/A.mp4": 700,
    "bell/a.mp4": 800,
}
FORMS = {
    "dog/b.mp4": {"seconds": 2.5, "rate": 44_100},
    "car_horn/a.webm": {"codec": "libvpx", "audio": "libopus"},
    "bell/a.mp4": {"seconds": 2, "rate": 8000},
}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for name, tone in TONES.items():
        write_clip(folder / name, tone, **FORMS.get(name, {}))
    for name in ("silent.mp4", "no_audio.mp4", "truncated.webm"):
        shutil.copy(MEDIA / name, folder / "bell")
    damage_late(write_clip(folder / "bell" / "spoiled.mp4", 900, seconds=3))
    shutil.copy(folder / "dog/a.mp4", folder / "dog/copy.mp4")
    shutil.copy(write_clip(folder / "dog/both.mp4", 1000), folder / "bell")
    (folder / "notes.txt").write_text("")
    return folder


@pytest.fixture(scope="module")
def built(clips, tmp_path_factory):
    out = tmp_path_factory.mktemp("built") / "set"
    return out, str(swap(clips, out, no_embedder))


def test_labels_are_true_to_what_is_seen_and_heard(clips, built):
    out, _ = built
    kinds = {tone: name.split("/")[0].replace("_", " ") for name, tone in TONES.items()}
    pictures = {frames_of(clips / name).tobytes(): kinds[tone] for name, tone in TONES.items()}
    questions = rows(out / "QA.json")
    for row in questions:
        path = find_clip(out / "videos", row["video_id"])
        seen, heard = pictures[frames_of(path).tobytes()], kinds[tone_of(path)]
        true = [f"Is the {heard} making sound in the audio?", f"Is the {seen} visible in the video?"]
        assert (row["label"] == "Yes") == (seen == heard if row["task"] == "AV Matching" else row["text"] in true)
        assert row["condition"] == ("agreement" if seen == heard else "conflict")
    assert len(questions) == 5 * 2 * len(TONES)
    assert_balanced(questions)


def test_neither_picture_nor_sound_nor_length_nor_codec_tells_the_condition(built):
    out, _ = built
    by_sound, encodings = defaultdict(list), set()
    for row in rows(out / "sources.json"):
        own, twin = (find_clip(out / "videos", row[key]) for key in ("video_id", "same_picture_as"))
        assert probe(own).video.fingerprint == probe(twin).video.fingerprint
        assert len(sound_of(own)) == len(sound_of(twin)) and own.suffix == twin.suffix
        by_sound[tone_of(own), len(sound_of(own)) // 2048].append(row["audio_swapped"])
        with av.open(own) as container:
            audio = container.streams.audio[0]
            encodings.add((audio.codec_context.name, audio.codec_context.rate, audio.codec_context.channels))
    assert [sorted(swapped) for swapped in by_sound.values()] == [[False, True]] * len(TONES)
    assert encodings == {("aac", 16_000, 1)}


def test_every_clip_is_used_or_listed_with_its_reason(built):
    out, summary = built
    left_out = {row["clip"]: row["reason"] for row in rows(out / "left_out.json")}
    expected = {
        "bell/silent.mp4": "silent",
        "bell/no_audio.mp4": "no audio track",
        "bell/truncated.webm": "truncated",
        "bell/spoiled.mp4": "damaged",
        "bell/both.mp4": "two classes",
        "dog/both.mp4": "two classes",
        "dog/copy.mp4": "repeats",
        "notes.txt": "not in a class",
    }
    assert left_out.keys() == expected.keys()
    assert all(cause in left_out[name] and name in summary for name, cause in expected.items())
    assert {row["picture_clip"] for row in rows(out / "sources.json")} == set(TONES)


def test_a_seed_fixes_every_byte(clips, built, tmp_path):
    swap(clips, tmp_path / "same", no_embedder)
    swap(clips, tmp_path / "other", no_embedder, seed=1)
    assert contents(tmp_path / "same") == contents(built[0]) != contents(tmp_path / "other")


def test_training_takes_the_output(built):
    out, _ = built
    training = with_classes(read_clips(out / "QA.json", None, Prompting()), out / "QA.json", None)
    assert Counter(clip.picture_class == clip.sound_class for clip in training) == {True: 6, False: 6}
    assert all(clip.files.whole.is_file() and len(clip.class_subjects) == 2 for clip in training)


@replicas_here()
def test_the_output_is_scored_and_patching_finds_the_twins(built, tiny_mini):
    data = built[0] / "QA.json"
    assert evaluate("always-no", data).metrics["all"]["accuracy"].value == 0.5
    patching = evaluate(tiny_mini, data, task="patching", questions=4, screen=2)
    assert patching.items and not any("differ in length" in note for note in patching.notes)


@pytest.mark.parametrize(
    "name", ["rotated_90.mp4", "cut_by_copy.mp4", "av1.mp4", "bt709.mp4", "vp9_opus.webm", "audio_late.mp4"]
)
def test_a_copy_shows_the_same_frames_with_its_sound_in_step(name, tmp_path):
    material = prepare(MEDIA / name)
    write_remix(Remix(tmp_path / "copy.mp4", material, material, material.length))
    source, copy = Clip(MEDIA / name), Clip(tmp_path / "copy.mp4")
    assert copy.info.video.times == pytest.approx(source.info.video.times, abs=0.002)
    every = range(source.info.video.frames)
    assert np.array_equal(copy.frames(every), source.frames(every))
    first_beep = [np.argmax(np.abs(c.sound()) > 2000) / 16_000 + c.info.audio.starts_at for c in (source, copy)]
    assert first_beep[1] == pytest.approx(first_beep[0], abs=0.01)


def test_a_picture_without_timestamps_of_its_own_starts_with_the_sound(tmp_path):
    material = prepare(write_clip(tmp_path / "a.avi", 300, audio="pcm_s16le"))
    write_remix(Remix(tmp_path / "copy.mp4", material, material, material.length))
    assert np.array_equal(frames_of(tmp_path / "copy.mp4"), frames_of(tmp_path / "a.avi"))
    assert probe(tmp_path / "copy.mp4").audio.starts_at == pytest.approx(0, abs=0.01)


def test_captions_are_paired_only_when_far_apart(clips, tmp_path):
    captions = ["A dog barks.", "A puppy yelps", "The dog growls", "The puppy sleeps", "A car passes", "Rain falls"]
    records = [{"video": name, "caption": caption} for name, caption in zip(TONES, captions, strict=True)]
    swap(write_json(tmp_path / "captions.json", records), tmp_path / "out", by_topic, videos=clips)
    sources, questions = rows(tmp_path / "out/sources.json"), rows(tmp_path / "out/QA.json")
    assert {row["min_distance"] for row in sources} == {0.8}
    swapped = [by_topic([row["picture_class"], row["sound_class"]]) for row in sources if row["audio_swapped"]]
    assert len(swapped) == 4 and not any(seen @ heard for seen, heard in swapped)
    assert len(rows(tmp_path / "out/left_out.json")) == 2
    assert_balanced(questions)
    described = [row for row in questions if row["task"] == "AV Captioning"]
    assert len(described) == 4 and all(r["label"] in captions and r["condition"] == "agreement" for r in described)


def test_no_id_becomes_a_path(clips, tmp_path):
    home = tmp_path / "a" / "b"
    write_clip(tmp_path / "x.mp4", 300)
    write_clip(home / "same.mp4", 400)
    write_clip(home / "SAME.mp4", 500)
    ids = {"../../x": "dog", str(clips / "bell/a.mp4"): "dog", "same": "car", "SAME": "car"}
    source = write_json(home / "table.json", [{"video_id": name, "class": kind} for name, kind in ids.items()])
    before = contents(tmp_path)
    swap(source, home / "out", no_embedder)
    after = contents(tmp_path)
    assert before.items() <= after.items()
    assert all(path.is_relative_to("a/b/out") for path in after.keys() - before.keys())
    assert len({path.name.lower() for path in (home / "out/videos").iterdir()}) == 8


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Dogs and cars by turns. Clips 2k and 2k+1 are from one recording, and clips 0 and 2 have one picture."""
    folder = tmp_path_factory.mktemp("recordings")
    for number in range(12):
        write_clip(folder / f"{number}.mp4", 300 + 100 * number, picture=300 if number == 2 else None)
    return folder, [{"video": str(n), "class": ["dog", "car"][n % 2], "source": f"r{n // 2}"} for n in range(12)]


def clips_by_split(out):
    used = defaultdict(set)
    for row in rows(out / "sources.json"):
        used[row["split"]] |= {int(row["picture_clip"]), int(row["sound_clip"])}
    return used


def test_drawn_splits_share_no_source(recordings, tmp_path):
    folder, records = recordings
    for seed in range(2):
        out = tmp_path / str(seed)
        swap(write_json(tmp_path / "t.json", records), out, no_embedder, videos=folder, test_share=0.5, seed=seed)
        used = clips_by_split(out)
        assert len(used["test"]) == len(used["train"]) == 6
        assert all(group <= used["test"] or group <= used["train"] for group in [{0, 1, 2, 3}, {4, 5}, {6, 7}, {8, 9}])
        assert_balanced(rows(out / "test.json"))


def test_a_clip_that_would_cross_the_given_splits_is_left_out(recordings, tmp_path):
    folder, records = recordings
    stated = [row | {"split": "Test" if row["video"] in ("0", "5") else "train"} for row in records]
    swap(write_json(tmp_path / "t.json", stated), tmp_path / "out", no_embedder, videos=folder)
    crossing = {row["clip"] for row in rows(tmp_path / "out/left_out.json") if "split test" in row["reason"]}
    assert crossing == {"1", "2", "4"}
    assert clips_by_split(tmp_path / "out")["test"] == {0, 5}


def test_nothing_is_overwritten_even_if_it_appears_meanwhile(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(InputError, match="could not be written"), new_folder(out) as folder:
        (folder / "ours").touch()
        out.mkdir()
        (out / "theirs").touch()
    for taken in (out, out / "theirs"):
        with pytest.raises(InputError, match="already exists"), new_folder(taken):
            pass
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "theirs"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_output_and_the_next_one_clears_up(stop, clips, tmp_path):
    arguments = ["data", "swap", clips, "--out", tmp_path / "out"]
    with subprocess.Popen([sys.executable, "-m", "avconflict", *arguments], stderr=subprocess.DEVNULL) as run:
        while not any(tmp_path.glob(".*/output")):
            assert run.poll() is None
            time.sleep(0.005)
        run.send_signal(stop)
    assert [path.name[0] for path in tmp_path.iterdir()] == ["."] * (stop == signal.SIGKILL)
    finished = command(tmp_path, *arguments)
    assert finished.status == 0 and "60 questions on 12 clips" in finished.output
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_real_clips_give_a_set_that_no_constant_or_wording_beats(public_data, tmp_path):
    sources = rows(public_data / "realset/sources.json")[:120]
    swap(write_json(tmp_path / "s.json", sources), tmp_path / "out", no_embedder, videos=public_data / "realset/videos")
    made = rows(tmp_path / "out/sources.json")
    agreeing = {row["video_id"]: row for row in sources if not row["audio_swapped"]}
    assert len(made) >= 2 * (len(agreeing) - 2)
    for row in made:
        for sense in ("picture", "sound"):
            assert all(row[key] == agreeing[row[f"{sense}_clip"]][key] for key in (sense, f"{sense}_class", "split"))
    for split in ("train", "test"):
        assert_balanced(rows(tmp_path / "out" / f"{split}.json"))


def test_a_full_disk_is_an_error_and_no_fault_of_the_clips(tmp_path):
    for name, tone in (("dog/a.mp4", 300), ("bell/a.mp4", 800)):
        write_clip(tmp_path / "clips" / name, tone)
    finished = command(tmp_path, "data", "swap", "clips", "--out=set", **capped(tmp_path, FSIZE=200))
    assert finished.status == 2 and "could not be written: File too large" in finished.output, finished.output
    assert "cannot be copied" not in finished.output and not (tmp_path / "set").exists()
