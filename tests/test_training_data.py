import json
from collections import Counter
from random import Random

import pytest
from support.made_up import write_json

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.datasets import DEMO_FILE
from avconflict.harness.data.questions import CAPTION_TASK, MATCHING_TASK, SIGHT_TASK, SOUND_TASK
from avconflict.training.examples import Exchange, read_clips
from avconflict.training.recipe import load_recipe
from avconflict.training.schedule import Schedule, split_off_validation
from avconflict.training.swapping import Swapper

SOURCES = DEMO_FILE.with_name("sources.json")
CLIPS = read_clips(DEMO_FILE, None, SOURCES)


def test_swapped_samples_have_true_balanced_labels_at_the_stated_rate():
    swapper, random = Swapper(CLIPS, 0.25), Random(0)
    samples = [swapper.sample(clip, random) for clip in CLIPS * 30]
    labels = Counter()
    for sample in samples:
        seen, heard = sample.picture.picture_class, sample.sound.sound_class
        for exchange in sample.exchanges:
            truths = {SOUND_TASK: heard in exchange.question, SIGHT_TASK: seen in exchange.question}
            truths[MATCHING_TASK] = seen == heard
            if exchange.task == CAPTION_TASK:
                assert heard == sample.picture.sound_class
            else:
                assert exchange.answer == ("Yes" if truths[exchange.task] else "No")
                labels[exchange.task, exchange.answer] += 1
    assert labels[MATCHING_TASK, "No"] / len(samples) == pytest.approx(0.25, abs=0.02)
    assert labels[SOUND_TASK, "Yes"] == labels[SOUND_TASK, "No"] == labels[SIGHT_TASK, "No"] == len(samples)


def test_an_epoch_shows_each_clip_once_in_a_new_order():
    schedule = Schedule(CLIPS, load_recipe("mini", None, {"epochs": 2, "batch_size": 8}), dropout=False)
    shown = [sample.picture.video for step in range(schedule.steps) for sample, _ in schedule.batch(step)]
    assert sorted(shown[:96]) == sorted(shown[96:]) == [clip.video for clip in CLIPS] and shown[:96] != shown[96:]


def test_validation_clips_share_no_recording_with_training_clips(tmp_path):
    rows = json.loads(SOURCES.read_text())
    sources = [row | {"picture": min(row["video_id"], row["same_picture_as"])} for row in rows]
    clips = read_clips(DEMO_FILE, None, write_json(tmp_path / "sources.json", sources))
    training, validation = split_off_validation(clips, 0.2, seed=0)
    twins = {row["video_id"]: row["same_picture_as"] for row in rows}
    assert len(validation) == 20 and len(training) >= 56
    assert {clip.video for clip in training}.isdisjoint(v for c in validation for v in (c.video, twins[c.video]))


def test_conversations_keep_their_earlier_turns(tmp_path):
    turns = [("human", "<video>\nWhat is it?"), ("gpt", "A dog."), ("human", "Is it barking?"), ("gpt", "Yes")]
    rows = [{"id": 0, "video": "pets/a.mp4", "conversations": [{"from": who, "value": text} for who, text in turns]}]
    (clip,) = read_clips(write_json(tmp_path / "data.json", rows), None, None)
    assert clip.path == tmp_path / "videos" / "pets" / "a.mp4"
    history = (("What is it?", "A dog."),)
    assert clip.exchanges == (Exchange("What is it?", "A dog."), Exchange("Is it barking?", "Yes", history=history))

    rows[0]["conversations"].reverse()
    with pytest.raises(InputError, match="row 1: turn 1 must have `from` 'human'"):
        read_clips(write_json(tmp_path / "data.json", rows), None, None)


def test_options_win_over_the_recipe_file_and_that_over_the_defaults(tmp_path):
    (tmp_path / "mine.toml").write_text("epochs = 3\nlora_rank = 4\nseed = 1")
    recipe = load_recipe("mini", str(tmp_path / "mine.toml"), {"seed": 2, "lora_rank": None})
    assert (recipe.steps, recipe.epochs, recipe.lora_rank, recipe.seed, recipe.batch_size) == (None, 3, 4, 2, 4)
    assert load_recipe("videollama2_qwen2", None, {}).batch_size == load_recipe("mini", "paper", {}).batch_size == 64


@pytest.mark.parametrize("line", ["lora_rnak = 4", "swap_rate = 2", "steps = "])
def test_a_bad_recipe_is_named(tmp_path, line):
    (tmp_path / "mine.toml").write_text(line)
    with pytest.raises(InputError, match=r"mine\.toml"):
        load_recipe("mini", str(tmp_path / "mine.toml"), {})


def test_class_names_ignore_case(tmp_path):
    rows = json.loads(SOURCES.read_text())
    rows[::2] = [row | {"sound_class": row["sound_class"].upper()} for row in rows[::2]]
    assert read_clips(DEMO_FILE, None, write_json(tmp_path / "sources.json", rows)) == CLIPS
