"""Each benchmark's own file. The rows here are made up, in the makers' forms."""

import csv
import json
from collections import Counter

import pytest
from support.in_process import suite
from support.made_up import write_json

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.data.prompting import Prompting
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.model.predictions import match_predictions
from avconflict.harness.results.task import task_named

MUSIC = {
    "video_id": "00000007",
    "question_id": 3,
    "type": '["Audio", "Comparative"]',
    "question_content": "Is the <Object> on the <LR> louder than the <Object>?",
    "templ_values": '["erhu", "left", "tuba"]',
    "question_deleted": 0,
    "anser": "yes",
}


def cmm_row(video, audio, question, answer, sub_category="visual-language"):
    return {
        "category": "made_up", "sub_category": sub_category, "modality": "mixed", "granularity": "object-level",
        "correlation_type": None, "video_path": video, "audio_path": audio, "question": question, "answer": answer,
    }  # fmt: skip


CMM = [
    cmm_row("./raw/a.mp4", None, "Did you see a kite in the video? Answer with yes or no.", "yes"),
    cmm_row("./raw/a.mp4", None, "Did you see a boat in the video? Answer with yes or no.", "no"),
    cmm_row(None, "./raw/b.wav", "Did you hear a bell in the audio? Answer with yes or no.", "yes", "audio-language"),
    cmm_row("./raw/a.mp4", "./raw/b.wav", "Did you see a boat in the video? Answer with yes or no.", "no", "both"),
]


def sizes(data, kind):
    return {name: len(questions) for name, questions in task_named(kind).slices(data).items()}


@pytest.mark.parametrize(("name", "total"), [("real", 7402), ("fake", 1783)])
def test_music_avqa_as_distributed(public_data, tmp_path, name, total):
    path = public_data / "music-avqa" / f"avqa-test_{name}.json"
    rows, data = json.loads(path.read_text()), load_dataset(str(path))

    def filled(row):
        text = row["question_content"]
        for value in json.loads(row["templ_values"]):
            text = text[: text.index("<")] + value + text[text.index(">") + 1 :]
        return text.strip()

    assert Counter((q.video, q.text, q.label.lower()) for q in data.questions) == Counter(
        (row["video_id"], filled(row), row["anser"]) for row in rows
    )
    types = Counter("/".join(json.loads(row["type"])) for row in rows)
    senses = Counter(json.loads(row["type"])[0] for row in rows)
    assert sizes(data, "qa") == {"all": total, **types, **senses}

    # AVCD's script writes the question's id, and no clip.
    said = [{"id": r["question_id"], "question": filled(r), "answer": r["anser"], "pred": r["video_id"]} for r in rows]
    replies = match_predictions(write_json(tmp_path / "said.json", said), data, Prompting())
    assert all(replies[question.id].text == question.video for question in data.questions)


def test_music_avqa_reads_alike_from_a_spreadsheet(tmp_path):
    with (tmp_path / "q.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([MUSIC.keys(), MUSIC.values()])
    (question,) = load_dataset(str(tmp_path / "q.csv")).questions
    assert (question,) == load_dataset(str(write_json(tmp_path / "q.json", [MUSIC]))).questions
    assert (question.text, question.task) == ("Is the erhu on the left louder than the tuba?", "Audio/Comparative")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"templ_values": '["erhu"]'}, "3 slots, but `templ_values` has 1"),
        ({"templ_values": "erhu"}, "`templ_values` must be a list"),
        ({"anser": None}, "`anser` is missing"),
    ],
)
def test_a_bad_music_avqa_row_is_named(tmp_path, change, cause):
    with pytest.raises(InputError, match=f"q.json, row 2: .*{cause}"):
        load_dataset(str(write_json(tmp_path / "q.json", [MUSIC, MUSIC | change])))


def test_msvd_qa_finds_its_clips_by_the_mapping(tmp_path):
    rows = [
        {"answer": "kite", "id": 40, "question": "what is a child flying?", "video_id": 7},
        {"answer": "child", "id": 41, "question": "who flies a kite?", "video_id": 7},
    ]
    (tmp_path / "youtube_mapping.txt").write_text("-abc_1_9 vid7\n\nxyz_0_4 vid8\n")
    (tmp_path / "YouTubeClips").mkdir()
    (tmp_path / "YouTubeClips" / "-abc_1_9.avi").touch()
    data = load_dataset(str(write_json(tmp_path / "test_qa.json", rows)))
    assert (data.format, sizes(data, "qa")) == ("msvd-qa", {"all": 2, "what": 1, "who": 1})
    assert data.clip_files("7") == ClipFiles(tmp_path / "YouTubeClips" / "-abc_1_9.avi", None)


def test_activitynet_qa_joins_its_two_files_by_id(tmp_path):
    asked = [{"video_name": "abcdefghijk", "question": f"question {n}", "question_id": f"v_{n}"} for n in range(3)]
    answers = [
        {"answer": answer, "type": kind, "question_id": f"v_{n}"}
        for n, answer, kind in [(2, "red", 4), (0, "yes", 3), (1, "rowing", 0)]
    ]
    path = write_json(tmp_path / "test_q.json", asked)
    with pytest.raises(InputError, match=r"no test_a\.json beside it"):
        load_dataset(str(path))
    write_json(tmp_path / "test_a.json", answers[:2])
    with pytest.raises(InputError, match=r"test_q\.json, row 2: test_a\.json has no answer"):
        load_dataset(str(path))
    write_json(tmp_path / "test_a.json", answers)
    data = load_dataset(str(path))
    assert {(q.text[-1], q.label, q.task) for q in data.questions} == {
        ("0", "Yes", "Free/Yes or No"),
        ("1", "rowing", "Motion"),
        ("2", "red", "Free/Color"),
    }
    assert sizes(data, "qa")["Free"] == 2
    assert data.clip_files("abcdefghijk") == ClipFiles(tmp_path / "videos" / "v_abcdefghijk.mp4", None)


def test_cmm_gives_each_question_only_the_senses_that_its_row_names(tmp_path):
    data = load_dataset(str(write_json(tmp_path / "all.json", CMM)))
    picture, sound = tmp_path / "raw" / "a.mp4", tmp_path / "raw" / "b.wav"
    assert {question.task: data.clip_files(question.video) for question in data.questions} == {
        "visual-language": ClipFiles(picture, None),
        "audio-language": ClipFiles(None, sound),
        "both": ClipFiles(picture, sound),
    }
    assert {data.prompting(Prompting()).prompt(q.text, yes_no=True).text for q in data.questions} == {
        row["question"] for row in CMM
    }
    with pytest.raises(InputError, match="row 1: it has neither"):
        load_dataset(str(write_json(tmp_path / "all.json", [cmm_row(None, None, "Dog?", "no")])))


def test_cmm_scores_predictions_in_its_makers_form(tmp_path):
    write_json(tmp_path / "all.json", CMM)
    said = ["Yes, a kite.", "Yes.", "Yes", "No, none."]
    lines = [json.dumps(row | {"pred": text}) for row, text in zip(CMM, said, strict=True)]
    (tmp_path / "output.json").write_text("\n".join(lines))
    done = suite(tmp_path, "--av-data=all.json", "--av-model=predictions:output.json", "--av-update")
    assert done.status == 0, done.output
    metrics = done.results["runs"][0]["metrics"]["all"]
    assert (metrics["accuracy_gt_yes"]["value"], metrics["accuracy_gt_no"]["value"]) == (1, 0.5)
