import json
import random

import pytest
from support.in_process import suite
from support.made_up import OTHER, dataset, question_rows, write_json, write_predictions

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.data.prompting import Prompting
from avconflict.harness.model.jobs import Answer
from avconflict.harness.model.predictions import match_predictions

ROWS = question_rows(12)


def answer_to(video, text):
    return f"{video} {text}"


def matched(path, rows=ROWS):
    data = dataset(rows)
    replies = match_predictions(path, data, Prompting())
    return [(question, replies[question.id]) for question in data.questions]


FORMS = {
    "prior dominance": lambda r, said: {
        "video_id": r["video_id"], "task": r["task"], "prompt": r["text"], "label": r["label"],
        "prediction": said, "error": None,
    },
    "AVCD": lambda r, said: {
        "id": f"{r['video_id']}.mp4", "question": f"{r['text']} Answer yes or no.", "answer": r["label"], "pred": said,
    },
    "whole paths": lambda r, said: {"video": f"/data/{r['video_id']}.mp4", "question": r["text"], "response": said},
    "zeros lost": lambda r, said: {"video_id": int(r["video_id"]), "text": r["text"].upper(), "prediction": said},
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_shuffled_json_lines_match_by_content(tmp_path, form):
    lines = [json.dumps(FORMS[form](row, answer_to(row["video_id"], row["text"]))) for row in ROWS]
    (tmp_path / "p.json").write_text("\n".join(random.Random(0).sample(lines, len(lines))))
    for question, reply in matched(tmp_path / "p.json"):
        assert reply == Answer(answer_to(question.video, question.text))


def test_a_repeated_question_with_opposite_labels_gets_the_row_with_its_label(tmp_path):
    rows = [ROWS[0], ROWS[0] | {"label": "No"}]
    path = write_predictions(tmp_path / "p.json", rows[::-1], lambda row: OTHER[row["label"]])
    assert {(q.label, reply.text) for q, reply in matched(path, rows)} == {("Yes", "No"), ("No", "Yes")}


def test_a_retry_replaces_its_failure(tmp_path):
    path = write_json(
        tmp_path / "p.json", [ROWS[0] | {"prediction": None, "error": "x"}, ROWS[0] | {"prediction": "No"}]
    )
    assert matched(path, ROWS[:1])[0][1] == Answer("No")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "has no row for it"),
        ([{"prediction": None, "error": "CUDA out of memory"}], "CUDA out of memory"),
        ([{"prediction": "Yes"}, {"prediction": "No"}], "2 rows answer it differently"),
    ],
)
def test_a_question_without_one_answer_fails_and_says_why(tmp_path, rows, cause):
    path = write_json(tmp_path / "p.json", [ROWS[1] | {"prediction": "No"}, *(ROWS[0] | row for row in rows)])
    assert cause in {question.text: reply for question, reply in matched(path, ROWS[:2])}[ROWS[0]["text"]].cause


def test_an_empty_cell_is_no_answer_and_an_error_of_zero_is_no_error(tmp_path):
    (tmp_path / "p.csv").write_text("video_id,text,prediction,error\n00000,Dog heard?,,\n00000,Car heard?,No,0")
    replies = {question.text: reply for question, reply in matched(tmp_path / "p.csv", ROWS[:2])}
    assert "empty cell" in replies["Dog heard?"].cause and replies["Car heard?"] == Answer("No")


def test_a_question_file_is_not_mistaken_for_perfect_predictions(tmp_path):
    rows = [{"video": row["video_id"], "question": row["text"], "answer": row["label"]} for row in ROWS]
    with pytest.raises(InputError, match="no `prediction`"):
        matched(write_json(tmp_path / "p.json", rows))


def test_predictions_for_another_data_set_are_refused(tmp_path):
    with pytest.raises(InputError, match="another data set"):
        matched(write_predictions(tmp_path / "p.json", [ROWS[0] | {"video_id": "elsewhere"}]))


def test_real_predictions_give_the_independent_counts(tmp_path, public_data):
    model = f"--av-model=predictions:{public_data}/predictions/align_ft.csv"
    finished = suite(tmp_path, f"--av-data={public_data}/avhbench/QA.json", model, "--av-update")
    (run,) = finished.results["runs"]
    expected = json.loads((public_data / "predictions" / "align_ft_counts.json").read_text())
    assert {name: {key: run["counts"][name][key] for key in expected[name]} for name in run["counts"]} == expected
    accuracies = [run["metrics"][name]["accuracy"]["value"] for name in ("all", "agreement", "conflict")]
    assert accuracies == pytest.approx([0.6369, 0.7775, 0.2873], abs=5e-5)
    assert run["metrics"]["all"]["exact_accuracy"] == {"value": None, "low": None, "high": None, "n": 0}
    assert finished.status == 0


def test_a_word_processors_apostrophe_still_matches(tmp_path):
    row = ROWS[0] | {"text": "Is the man's dog heard?"}
    path = write_predictions(tmp_path / "p.json", [row | {"text": "Is the man\u2019s dog heard?"}])
    assert [reply for _, reply in matched(path, [row])] == [Answer("Yes")]


@pytest.mark.parametrize(
    "form",
    [
        lambda row, number: {"id": number, "file": f"D:\\clips\\{row['video_id']}.mp4", "question": row["text"]},
        lambda row, number: {"video": float(row["video_id"]), "question": row["text"]},
        lambda row, number: {"id": row["id"], "question": row["text"]},
        lambda row, number: {"question_id": row["id"]},
    ],
)
def test_rows_find_their_questions_by_clip_or_by_the_question_files_own_id(tmp_path, form):
    rows = [row | {"id": f"q{number}"} for number, row in enumerate(ROWS)]
    data = load_dataset(str(write_json(tmp_path / "q.json", rows)))
    said = [form(row, n) | {"prediction": answer_to(row["video_id"], row["text"])} for n, row in enumerate(rows)]
    replies = match_predictions(write_json(tmp_path / "p.json", said), data, Prompting())
    assert all(replies[q.id] == Answer(answer_to(q.video, q.text)) for q in data.questions)
