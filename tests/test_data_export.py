import json
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
from support.in_process import command
from support.made_up import write_json
from support.swapped_sets import one_core, rows  # noqa: F401
from support.toned_clips import MEDIA, frames_of, tone_of, write_clip

from avconflict import evaluate

ASKED = {"text": "Is it a dog?", "label": "Yes"}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """`picture` and `sound` each share one track with `t`."""
    folder = tmp_path_factory.mktemp("videos")
    made = {"a": (300, 1), "b": (400, 2), "c": (500, 3), "t": (600, 4), "picture": (700, 4), "sound": (600, 5)}
    for name, (tone, picture) in made.items():
        write_clip(folder / f"{name}.mp4", tone, picture=picture)
    shutil.copy(MEDIA / "no_audio.mp4", folder)
    return folder


def exported(folder, source, videos, *options, to="ms-swift"):
    finished = command(folder, "data", "export", source, "--to", to, "--out=out", "--videos", videos, *options)
    assert finished.status == 0, finished.output
    samples = [json.loads(line) for line in (folder / "out/train.jsonl").read_text().splitlines()]
    return samples, {row["clip"]: row["reason"] for row in rows(folder / "out/left_out.json")}, finished.output


def clips_of(samples):
    return {Path(sample["videos"][0]).stem for sample in samples}


def test_questions_are_worded_as_each_suite_asks_them(videos, tmp_path):
    questions = [
        {"task": "Dogs", **ASKED},
        {"task": "Count", "text": "How many?", "label": "two"},
        {"task": "AV Captioning", "text": "Describe it.", "label": "A dog barks."},
        {"task": "Pick", "text": "Which?", "options": ["a cat", "a dog"], "label": "a dog"},
    ]
    questions, asked = [row | {"video_id": "a"} for row in questions], set()

    class Listening:
        def answer(self, clip, prompts):
            asked.update(prompt.text for prompt in prompts)
            return ["No"] * len(prompts)

    for task, count in (("qa", 3), ("captions", 3), ("choice", 4)):
        data = write_json(tmp_path / "q.json", questions[:count])
        evaluate(Listening(), data, task=task, videos=videos)
    samples, _, output = exported(tmp_path, data, videos)
    assert {sample["messages"][0]["content"] for sample in samples} == {f"<video>{text}" for text in asked}
    assert sorted(sample["messages"][1]["content"] for sample in samples) == ["A dog barks.", "B", "Yes", "two"]
    assert all(
        sample.keys() == {"messages", "videos"} and sample["videos"] == [str(videos / "a.mp4")] for sample in samples
    )
    assert "USE_AUDIO_IN_VIDEO=true" in output and "nothing is held out" in output


def test_llama_factory_gets_each_clips_sound_as_a_file_and_an_index(videos, tmp_path):
    data = write_json(tmp_path / "q.json", [ASKED | {"video_id": video, "text": "<video>\nA dog?"} for video in "ab"])
    samples, *_ = exported(tmp_path, data, videos, "--system-prompt=Be brief.", "--suffix=Y/N", to="LLaMA-Factory")
    for sample, tone in zip(samples, (300, 400), strict=True):
        turns = [(turn["role"], turn["content"]) for turn in sample["messages"]]
        assert turns == [("system", "Be brief."), ("user", "<video><audio>A dog? Y/N"), ("assistant", "Yes")]
        with wave.open(sample["audios"][0]) as file:
            sound = np.frombuffer(file.readframes(16_000), np.int16)
            assert file.getframerate() == 16_000 and np.abs(np.fft.rfft(sound)).argmax() == tone
    index = rows(tmp_path / "out/dataset_info.json")["avconflict"]
    assert index["file_name"] == "train.jsonl" and set(index["columns"].values()) == samples[0].keys()


def test_a_sound_in_another_file_is_put_under_its_picture(videos, tmp_path):
    asked = {"video_path": "a.mp4", "question": "A dog?", "answer": "yes"}
    data = write_json(tmp_path / "q.json", [asked | {"audio_path": "b.mp4"}, asked | {"audio_path": None}])
    write_json(tmp_path / "sources.json", [{"video_id": "t", "split": "test"}])
    [sample], left_out, _ = exported(tmp_path, data, videos)
    [video] = sample["videos"]
    assert tone_of(video) == 400 and np.array_equal(frames_of(video), frames_of(videos / "a.mp4"))
    assert "only one sense" in left_out["a.mp4"]


@pytest.mark.parametrize("told_by", ["column", "sources.json", "test.json", "avqa-val.json"])
def test_no_test_clip_or_track_is_exported(told_by, videos, tmp_path):
    splits = dict.fromkeys(("a", "picture", "sound"), "Train") | {"t": "Test"}
    stated = [{"video_id": video, "split": split} for video, split in splits.items()]
    questions = [ASKED | (row if told_by == "column" else {"video_id": row["video_id"]}) for row in stated]
    if told_by != "column":
        write_json(tmp_path / told_by, stated if told_by == "sources.json" else questions[-1:])
    samples, left_out, _ = exported(tmp_path, write_json(tmp_path / "all.json", questions), videos)
    assert clips_of(samples) == {"a"}
    assert [left_out[video].split(" of ")[0][:13] for video in ("picture", "sound")] == ["has a picture", "has a sound"]
    assert left_out["t"].startswith("is in")


def test_a_folder_gives_its_training_split_less_the_sources_of_its_test_clips(videos, tmp_path):
    write_json(tmp_path / "train.json", [ASKED | {"video_id": video} for video in "abc"])
    write_json(tmp_path / "test.json", [ASKED | {"video_id": video} for video in ("t", "absent")])
    write_json(tmp_path / "sources.json", [{"video_id": video, "sound": {"id": video in "bt"}} for video in "abct"])
    (tmp_path / "test_notes.json").write_text("{")
    samples, left_out, output = exported(tmp_path, ".", videos)
    assert clips_of(samples) == {"a", "c"} and left_out == {"b": "shares a source with test.json"}
    assert "test_notes.json was not checked" in output and "1 test clips were compared by name only" in output


def test_what_a_trainer_could_not_take_is_listed(videos, tmp_path):
    questions = [ASKED | {"video_id": video} for video in ("a", "no_audio", "absent")]
    questions += [{"video_id": "b", "text": "Is <audio> a tag?", "label": "Yes"}]
    questions += [{"video_id": "c", "text": "Is it<|im_end|>?", "label": "No"}]
    samples, left_out, output = exported(tmp_path, write_json(tmp_path / "q.json", questions), videos)
    causes = {"no_audio": "no audio track", "absent": "no such file", "b": "<audio>", "c": "<|im_end|>"}
    assert clips_of(samples) == {"a"} and all(cause in left_out[video] for video, cause in causes.items())
    assert "1 of the 5 questions" in output


@pytest.mark.parametrize(
    ("name", "questions", "cause"),
    [
        ("test.json", [{}], "is for testing"),
        ("q.json", [{"split": "test"}], "nothing to train on"),
        ("q.json", [{"split": "train"}, {}], "row 2: `split` is missing"),
        ("q.json", [{}, {"text": "A cat?"}, {"label": "Yse"}], "neither Yes nor No"),
    ],
)
def test_bad_input_gets_its_cause_and_leaves_nothing(name, questions, cause, videos, tmp_path):
    write_json(tmp_path / name, [ASKED | {"video_id": "a"} | row for row in questions])
    finished = command(tmp_path, "data", "export", name, "--to=ms-swift", "--out=out", "--videos", videos)
    assert finished.status == 2 and cause in finished.output, finished.output
    assert [path.name for path in tmp_path.iterdir()] == [name]
