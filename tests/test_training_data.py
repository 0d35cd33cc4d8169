import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.made_up import write_json

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.datasets import DEMO_FILE, DEMOS
from avconflict.harness.data.prompting import Prompting
from avconflict.harness.data.questions import CAPTION_TASK, MATCHING_TASK, SIGHT_TASK, SOUND_TASK, Question
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.training.classes import with_classes
from avconflict.training.counterfactuals import Counterfactuals, impossible_rates
from avconflict.training.examples import TrainingClip
from avconflict.training.reading import exchange_of, read_clips
from avconflict.training.recipe import load_recipe
from avconflict.training.schedule import Schedule
from avconflict.training.validation import split_off_validation

SOURCES = DEMO_FILE.with_name("sources.json")


def read(data, sources=None):
    return with_classes(read_clips(data, None, Prompting()), data, sources)


def recipe(**settings):
    return load_recipe("actc", "mini", None, settings)


def draws(clips, times, **rates):
    counterfactuals, random, own = Counterfactuals(clips, Prompting()), Random(0), recipe(**rates)
    return [counterfactuals.draw(clip, own, random) for clip in clips * times]


CLIPS = read(DEMO_FILE, SOURCES)


def test_counterfactuals_have_true_labels_at_the_stated_rates():
    samples, labels = draws(CLIPS, 40, swap_rate=0.25, mute_rate=0.2, blank_rate=0.1), Counter()
    for sample in samples:
        seen, heard = sample.picture.picture_class, sample.sound.sound_class
        for exchange in sample.exchanges:
            truths = {
                SOUND_TASK: heard in exchange.question and sample.emptied != "sound",
                SIGHT_TASK: seen in exchange.question and sample.emptied != "picture",
            }
            truths |= {} if sample.emptied else {MATCHING_TASK: seen == heard}
            if exchange.task == CAPTION_TASK:
                assert heard == sample.picture.sound_class and not sample.emptied
            else:
                assert exchange.answer == ("Yes" if truths[exchange.task] else "No")
                labels[sample.emptied, exchange.task, exchange.answer] += 1
    emptied = Counter(sample.emptied for sample in samples)
    assert [emptied[sense] / len(samples) for sense in ("sound", "picture")] == pytest.approx([0.2, 0.1], abs=0.02)
    assert labels[None, MATCHING_TASK, "No"] / emptied[None] == pytest.approx(0.25, abs=0.02)
    assert labels[None, SOUND_TASK, "Yes"] == labels[None, SOUND_TASK, "No"] == emptied[None]
    assert labels["sound", SIGHT_TASK, "Yes"] == labels["sound", SIGHT_TASK, "No"] == emptied["sound"]


def test_the_questions_alone_give_the_classes_that_the_sources_do(tmp_path):
    alone = read(write_json(tmp_path / "alone.json", json.loads(DEMO_FILE.read_text())))
    assert [(c.picture_class, c.sound_class) for c in alone] == [(c.picture_class, c.sound_class) for c in CLIPS]


def test_a_class_is_asked_about_in_the_datas_own_words(tmp_path):
    rows = json.loads(DEMO_FILE.read_text())
    rows = [row | {"text": row["text"].replace("dog making", "barking making")} for row in rows]
    clips = read(write_json(tmp_path / "data.json", rows), SOURCES)
    asked = {(own.task, own.question) for sample in draws(clips, 5, swap_rate=0.5) for own in sample.exchanges}
    assert any("barking" in text for _, text in asked)
    assert not any("dog" in text for task, text in asked if task == SOUND_TASK)


def test_classes_that_are_called_alike_are_never_a_conflict(tmp_path):
    renamed = write_json(tmp_path / "s.json", json.loads(SOURCES.read_text().replace('"rain"', '"Dog barking"')))
    pairs = {
        (own.picture.picture_class, own.sound.sound_class) for own in draws(read(DEMO_FILE, renamed), 9, swap_rate=1)
    }
    assert len(pairs) == 6 * 5 - 2 and pairs.isdisjoint([("dog", "dog barking"), ("dog barking", "dog")])


THINGS = st.frozensets(st.sampled_from(["dog", "man", "car", "rain", "bell"]), min_size=1, max_size=2)


def filmed(name, things, seconds=5):
    """A clip that sounds as it looks, with a question on each thing that it holds and on one that it lacks."""
    rows = [(MATCHING_TASK, "Do they match?", "Yes")]
    for task, verb in ((SOUND_TASK, "heard"), (SIGHT_TASK, "seen")):
        rows += [(task, f"Is the {thing} {verb}?", "Yes") for thing in sorted(things)]
        rows += [(task, f"Is the {min({'dog', 'man', 'car'} - things)} {verb}?", "No")]
    exchanges = tuple(exchange_of(Question("", name, *row, "agreement"), Prompting()) for row in rows)
    return TrainingClip(name, ClipFiles.of(Path(name)), exchanges, "agreement", seconds=seconds)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(THINGS, min_size=2, max_size=8))
def test_without_classes_a_swap_asks_only_what_is_known(contents):
    holds = {str(index): things for index, things in enumerate(contents)}
    for sample in draws([filmed(*own) for own in holds.items()], 4, swap_rate=0.7, mute_rate=0.2):
        there = {"picture": holds[sample.picture.video], "sound": holds[sample.sound.video]}
        assert sample.sound is sample.picture or there["picture"].isdisjoint(there["sound"])
        for own in sample.exchanges:
            truth = sample.sound is sample.picture if own.is_matching else own.subject in there[own.sense]
            assert (own.answer == "Yes") == (truth and (own.is_matching or own.sense != sample.emptied))


def test_without_classes_recorded_conflicts_count_toward_the_rate_and_length_gives_nothing_away():
    clips = [filmed(str(index), frozenset([f"thing{index}"]), seconds=5 + index // 20 * 10) for index in range(100)]
    clips[::4] = [replace(clip, condition="conflict") for clip in clips[::4]]
    samples = draws(clips, 20, swap_rate=0.6)
    swapped = [sample for sample in samples if sample.sound is not sample.picture]
    assert len(swapped) / len(samples) == pytest.approx(0.6 - 0.25, abs=0.03)
    assert all(sample.sound.seconds == sample.picture.seconds for sample in swapped)


def test_a_counterfactual_that_the_data_cannot_give_is_off_by_default_and_refused_if_asked_for():
    captions = [replace(c, exchanges=[e for e in c.exchanges if not e.choices], sound_class=None) for c in CLIPS]
    impossible = impossible_rates(captions)
    default = load_recipe("lora", "mini", None, {}, None, impossible)
    assert (default.swap_rate, default.mute_rate, default.blank_rate) == (0, 0, 0)
    with pytest.raises(InputError, match="mute_rate must be 0: no Yes/No question"):
        load_recipe("lora", "mini", None, {"mute_rate": 0.1}, None, impossible)


def test_an_epoch_shows_each_clip_once_in_a_new_order():
    schedule = Schedule(CLIPS, recipe(epochs=2, batch_size=8), Counterfactuals(CLIPS, Prompting()))
    shown = [sample.picture.video for step in range(schedule.steps) for sample in schedule.batch(step)]
    assert sorted(shown[:96]) == sorted(shown[96:]) == [clip.video for clip in CLIPS] and shown[:96] != shown[96:]


def test_amd_leaves_a_clip_its_only_sense():
    clips = [
        CLIPS[0],
        *(replace(CLIPS[1], files=replace(CLIPS[1].files, **{own: None})) for own in ("sound", "picture")),
    ]
    schedule = Schedule(clips, recipe(p_mask=1, batch_size=30), Counterfactuals(clips, Prompting()), dropout=True)
    assert all((sample.dropped is not None) == (sample.picture is clips[0]) for sample in schedule.batch(0))


def test_twins_are_held_out_together_so_that_no_clip_is_lost(tmp_path):
    rows = json.loads(SOURCES.read_text())
    sources = [row | {"picture": min(row["video_id"], row["same_picture_as"])} for row in rows]
    training, validation = split_off_validation(read(DEMO_FILE, write_json(tmp_path / "s.json", sources)), 0.2, seed=0)
    twins = {row["video_id"]: row["same_picture_as"] for row in rows}
    assert (len(training), len(validation)) == (76, 20)
    assert {clip.video for clip in training}.isdisjoint(v for c in validation for v in (c.video, twins[c.video]))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.frozensets(st.integers(0, 30), max_size=2), min_size=1, max_size=60), st.floats(0, 0.9))
def test_a_split_never_leaks_or_eats_the_data(marks, share):
    clips = [replace(CLIPS[0], video=f"c{index}", origins=frozenset(map(str, own))) for index, own in enumerate(marks)]
    training, held_out = split_off_validation(clips, share, seed=0)
    assert all(ours.origins.isdisjoint(theirs.origins) for ours in training for theirs in held_out)
    assert {clip.video for clip in training}.isdisjoint(clip.video for clip in held_out)
    assert len(training) >= (1 - share) * len(clips) / 3 - 1e-9


@pytest.mark.parametrize(("silent", "expected"), [(96, (96, 0)), (60, (86, 10))])
def test_clips_with_one_common_track_stay_in_training(silent, expected):
    clips = [replace(own, origins=frozenset(["silence"] * (place < silent))) for place, own in enumerate(CLIPS)]
    assert tuple(map(len, split_off_validation(clips, 0.1, seed=0))) == expected


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("Is there no dog barking?", set()),
        ("Is the clip silent?", set()),
        ("Is the dog heard or not?", {"No"}),
        ('Does what you hear fit the description "a street without cars"?', {"No"}),
    ],
)
def test_in_silence_a_question_is_answered_no_only_if_yes_claims_a_sound(text, answers):
    clip = filmed("a", frozenset(["dog"]))
    asked = exchange_of(Question("", "a", SOUND_TASK, text, "Yes", "agreement"), Prompting())
    (sample,) = draws([replace(clip, exchanges=(*clip.exchanges, asked))], 1, mute_rate=1)
    assert sample.emptied and {own.answer for own in sample.exchanges if own.question == asked.question} == answers


def test_a_question_on_one_recording_is_never_asked_of_another_of_its_class():
    asked = exchange_of(Question("", "", "", "What does she say?", "Hello", "unlabelled"), Prompting())
    samples = draws([replace(clip, exchanges=(*clip.exchanges, asked)) for clip in CLIPS], 2, swap_rate=0.5)
    assert {sample.sound is sample.picture for sample in samples if asked in sample.exchanges} == {True}


def test_classes_that_were_paired_by_meaning_conflict_only_in_those_pairs(tmp_path):
    rows = [row | {"min_distance": 0.8} for row in json.loads(SOURCES.read_text())]
    synonyms = {"dog", "rain"}
    clips = read(DEMO_FILE, write_json(tmp_path / "sources.json", rows))
    clips = [clip for clip in clips if {clip.picture_class, clip.sound_class} != synonyms]
    pairs = [{own.picture.picture_class, own.sound.sound_class} for own in draws(clips, 5, swap_rate=1)]
    assert synonyms not in pairs and all(len(pair) == 2 for pair in pairs)


def test_sources_that_contradict_themselves_are_refused(tmp_path):
    rows = json.loads(SOURCES.read_text())
    with pytest.raises(InputError, match="row 97: clip 01981 has other classes"):
        read(DEMO_FILE, write_json(tmp_path / "sources.json", [*rows, rows[0] | {"sound_class": "dog"}]))


def test_a_choice_question_is_shown_with_its_options():
    exchange = read(DEMOS["demo-choice"])[0].exchanges[0]
    assert "\nB. " in exchange.before + exchange.question and exchange.answer in exchange.choices


def test_conversations_keep_their_earlier_turns(tmp_path):
    turns = [("human", "<video>\nWhat is it?"), ("gpt", "A dog."), ("human", "Is it heard?"), ("gpt", "yes.")]
    rows = [{"id": 0, "video": "pets/a.mp4", "conversations": [{"from": who, "value": text} for who, text in turns]}]
    (clip,) = read(write_json(tmp_path / "data.json", rows))
    assert clip.files.whole == tmp_path / "videos" / "pets" / "a.mp4"
    assert [(own.question, own.answer, own.history, own.sense) for own in clip.exchanges] == [
        ("What is it?", "A dog.", (), None),
        ("Is it heard? Answer yes or no.", "Yes", (("What is it?", "A dog."),), None),
    ]

    rows[0]["conversations"].reverse()
    with pytest.raises(InputError, match="row 1: turn 1 must have `from` 'human'"):
        read(write_json(tmp_path / "data.json", rows))


def test_options_win_over_the_recipe_file_and_that_over_the_defaults(tmp_path):
    (tmp_path / "mine.toml").write_text("epochs = 3\nlora_rank = 4\nseed = 1")
    own = load_recipe("actc", "mini", str(tmp_path / "mine.toml"), {"seed": 2, "lora_rank": None})
    assert (own.steps, own.epochs, own.lora_rank, own.seed, own.batch_size) == (None, 3, 4, 2, 4)
    assert load_recipe("actc", "videollama2_qwen2", None, {}).batch_size == 64
    assert load_recipe("actc", "mini", "paper", {}).batch_size == 64


@pytest.mark.parametrize("line", ["lora_rnak = 4", "swap_rate = 2", "steps = ", "lora_targets = []", f"seed = {2**64}"])
def test_a_bad_recipe_is_named(tmp_path, line):
    (tmp_path / "mine.toml").write_text(line)
    with pytest.raises(InputError, match=r"mine\.toml"):
        load_recipe("actc", "mini", str(tmp_path / "mine.toml"), {})


def test_class_names_ignore_case(tmp_path):
    rows = json.loads(SOURCES.read_text())
    rows[::2] = [row | {"sound_class": row["sound_class"].upper()} for row in rows[::2]]
    rows[1::2] = [row | {"sound_class": row["sound_class"].replace("d", "\uff44") + "."} for row in rows[1::2]]
    assert read(DEMO_FILE, write_json(tmp_path / "sources.json", rows)) == CLIPS
