import json
import random
from collections import Counter

import pytest
from support.made_up import dataset, question_rows, write_json

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.results.task import task_named

ROW = {"video_id": "001", "task": "AV Matching", "text": "Matching, or not?", "label": "No"}
slices = task_named("yes-no").slices


def test_avhbench_as_distributed(public_data):
    data = load_dataset(str(public_data / "avhbench" / "QA.json"))
    assert len({question.id for question in data.questions}) == 6408
    sizes = {name: len(slices(data)[name]) for name in ("all", "agreement", "conflict", "unlabelled")}
    assert sizes == {"all": 5302, "agreement": 3250, "conflict": 1660, "unlabelled": 392}


def test_repeated_rows_are_all_kept_under_ids_that_survive_reordering():
    rows = question_rows(5)
    rows += [rows[0], rows[0] | {"label": "No"}]
    shuffled = random.Random(0).sample(rows, len(rows))
    assert len({question.id for question in dataset(rows).questions}) == len(rows)
    assert dataset(rows).questions == dataset(shuffled).questions
    assert dataset(rows).fingerprint == dataset(shuffled).fingerprint != dataset(rows[:-1]).fingerprint


def test_ids_survive_an_editors_spaces_and_accents():
    assert (
        dataset([ROW | {"text": "A caf\xe9?"}]).fingerprint == dataset([ROW | {"text": "A\xa0cafe\u0301?"}]).fingerprint
    )


def test_a_stated_condition_wins_over_the_matching_label():
    other = {"task": "Other", "text": "Dog?", "label": "Yes"}
    rows = [ROW, ROW | {"video_id": "002", "condition": "Agreement"}, other | {"video_id": "002"}]
    rows += [other | {"video_id": "001"}, other | {"video_id": "003"}]
    conditions = {(question.video, question.condition) for question in dataset(rows).questions}
    assert conditions == {("001", "conflict"), ("002", "agreement"), ("003", "unlabelled")}


def test_clips_that_name_one_twin_are_one_group(tmp_path):
    rows = [ROW | {"video_id": video, "twin": twin} for video, twin in ("bz", "cz", "de")]
    assert load_dataset(str(write_json(tmp_path / "q.json", rows))).twins == dict(zip("bczde", "bbbdd", strict=True))


def test_captions_are_in_no_slice():
    data = dataset([ROW, ROW | {"task": "AV Captioning", "label": "A dog barks."}])
    assert list(slices(data)) == ["all", "conflict", "AV Matching", "AV Matching/conflict"]


def test_a_limit_samples_whole_clips_and_samples_nest():
    small, large = (Counter(q.video for q in slices(dataset(question_rows(50), n))["all"]) for n in (5, 20))
    assert (len(small), len(large), set(large.values())) == (5, 20, {5})
    assert small.keys() < large.keys() != {f"{clip:05}" for clip in range(20)}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROW) + "\n\n",
        "\ufeff" + json.dumps([ROW | {"label": " no "}]),
        'video_id,task,text,label\r\n001,AV Matching,"Matching, or not?",No\r\n',
        "My questions\n\nVideo ID;Task;Question;Answer\n;;;\n001;av matching;Matching, or not?;NO\n",
        json.dumps([ROW | {"label": False}]),
        "label\ttext\ttask\tvideoId\nNo\tMatching, or not?\tAV Matching\t001\n",
        "Clip;Task;Prompt;Ground truth;Notes, if any\n001;AV Matching;Matching, or not?;No;\n",
        'file,task,question,answer,P(yes|clip)\n001,AV Matching,"Matching, or not?",No,0.5\n',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    (tmp_path / "q.json").write_text(content, newline="")
    assert load_dataset(str(tmp_path / "q.json")).questions == dataset([ROW]).questions


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b"[]", "no rows"),
        (b'[{"video_id": "1"', "line 1: not valid JSON"),
        (b"[1]", "row 1: expected an object"),
        pytest.param(b"[" * 200_000, "nested too deeply", id="deep"),
        ("video_id,text,label\n1,caf\xe9?,No".encode("latin-1"), "not UTF-8"),
        (b"video_id,text\n1,Dog?", "no CSV header has the column `label`"),
        (b"video_id,text,label\n1,Dog, or cat?,No", "line 2: 4 cells under 3 columns"),
        (b'video_id,text,label\n1,Dog?,"No\n2,Cat?,No\n', "line 2"),
        (json.dumps([ROW, ROW | {"text": ""}]).encode(), "row 2: `text` is missing"),
        (json.dumps([ROW | {"label": "Maybe"}]).encode(), "must be Yes or No"),
        (json.dumps([ROW | {"condition": "swapped"}]).encode(), "condition must be one of"),
        (b"video_id,text,label\n1,A?,No\n2,B?,Yes\n3,C?,Yse", "line 4: the label 'Yse'"),
        (b"video_id,text,label\n1,A?,No\n2,B?,Yes\n3,C?,No (unsure)", "line 4: the label"),
        (b'{\n "data": []\n}', "expected a list of rows"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "q.json").write_bytes(content)
    with pytest.raises(InputError, match=cause) as raised:
        slices(load_dataset(str(tmp_path / "q.json")))
    assert "q.json" in str(raised.value)


def test_clips_are_found_beside_the_file_under_any_usual_extension(tmp_path):
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos" / "a.1.webm").touch()
    data = load_dataset(str(write_json(tmp_path / "q.json", [ROW | {"video_id": v} for v in ("a.1", "b.mkv", "c")])))
    assert [data.clip_files(video).picture.name for video in ("a.1", "b.mkv", "c")] == ["a.1.webm", "b.mkv", "c.mp4"]


def test_ids_get_back_the_leading_zeros_of_their_clips(tmp_path):
    (tmp_path / "videos").mkdir()
    for name in ("007.mp4", "8.mp4", "008.mp4", "09.mp4", "009.mp4"):
        (tmp_path / "videos" / name).touch()
    data = load_dataset(str(write_json(tmp_path / "q.json", [ROW | {"video_id": video} for video in (7, 8, 9)])))
    assert [data.clip_files(q.video).picture.name for q in data.questions] == ["007.mp4", "8.mp4", "9.mp4"]


def test_a_class_column_called_label_is_not_taken_for_the_answer(tmp_path):
    (tmp_path / "q.csv").write_text("video,label,question,answer\na,dog,How many?,two\n")
    with pytest.raises(InputError, match="line 2: `label` and `answer` differ"):
        load_dataset(str(tmp_path / "q.csv"))


def test_a_plain_table_may_give_paths_from_its_own_folder(tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "a.MP4").touch()
    (tmp_path / "q.csv").write_text("video,question,answer\nclips/a.MP4,Dog?,yes\n")
    data = load_dataset(str(tmp_path / "q.csv"))
    assert data.clip_files("clips/a.MP4").paths == (tmp_path / "clips" / "a.MP4",)
    assert {name: len(own) for name, own in slices(data).items()} == {"all": 1, "unlabelled": 1}


def test_a_task_typed_in_two_ways_is_one_slice():
    data = dataset([ROW | {"task": task} for task in ("Sound", "SOUND", "Sound.", "Sound")])
    assert {name: len(own) for name, own in slices(data).items()} == {"all": 4, "unlabelled": 4, "Sound": 4}
