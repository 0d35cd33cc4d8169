"""Files as other tools write them, and files that once gave a wrong number."""

import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.made_up import dataset, write_json

from avconflict import evaluate
from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.fill import Failure
from avconflict.harness.data import rows as tables
from avconflict.harness.data.columns import bare_file
from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.data.prompting import Prompting
from avconflict.harness.model.jobs import Answer
from avconflict.harness.model.predictions import match_predictions
from avconflict.harness.model.specs import parse_model, split_name
from avconflict.harness.results.task import task_named

CASES = Path(__file__).parent / "data" / "cases"
DOG = {"video": "a", "question": "Is the dog barking?", "answer": "Yes"}
CAT = {"video": "a", "question": "Is the cat purring?", "answer": "No"}


def scored(questions, predictions, kind="yes-no"):
    return evaluate(f"predictions:{predictions}", questions, task=kind)


def accuracy(*arguments):
    return scored(*arguments).metrics["all"]["accuracy"].value


@pytest.fixture
def replies(tmp_path):
    """Each question's answer, or None, in the order given."""

    def match(questions, said):
        data = load_dataset(str(write_json(tmp_path / "q.json", questions)))
        found = match_predictions(write_json(tmp_path / "p.json", said), data, Prompting())
        texts = {(q.video, q.text): getattr(found[q.id], "text", None) for q in data.questions}
        return [texts[row["video"], row["question"]] for row in questions]

    return match


@pytest.mark.parametrize(
    ("folder", "questions", "kind", "files"),
    [
        ("cmm-own-suffix", "questions.json", "yes-no", "answers.jsonl"),
        ("answer-column-name", "val_q.json", "qa", "makers_format.json"),
        ("answer-column-name", "questions.json", "yes-no", "generated_caption.json:prediction=generated_caption"),
        ("wording-differs", "questions.json", "yes-no", "other_suffix.jsonl video_token.jsonl"),
        ("wording-differs", "val_q.json", "qa", "right_ids_reworded.jsonl"),
        ("matching-by-the-wrong-key", "two_clip_columns.csv", "qa", "by_unique_id.jsonl by_video_name.jsonl"),
        ("matching-by-the-wrong-key", "music.json", "qa", "music_rows_with_pred.jsonl"),
        ("matching-by-the-wrong-key", "questions.json", "yes-no", "both_paths.jsonl"),
        ("framework-outputs", "val_q.json", "qa", "lmms_eval_samples.jsonl"),
        ("framework-outputs", "questions.json", "yes-no", "ms_swift.jsonl video_salmonn2.jsonl vlmevalkit.xlsx"),
        ("framework-outputs", "questions.json", "yes-no", "one_item_list.jsonl wrapped.json"),
    ],
)
def test_an_ordinary_file_scores_three_in_four(folder, questions, kind, files):
    for file in files.split():
        assert accuracy(CASES / folder / questions, CASES / folder / file, kind) == 0.75, file


def test_cmms_template_gives_its_two_figures():
    metrics = scored(CASES / "cmm-own-suffix/questions.json", CASES / "cmm-own-suffix/answers.jsonl").metrics["all"]
    assert (metrics["accuracy_gt_yes"].value, metrics["accuracy_gt_no"].value) == (1, 0.5)


def test_activitynets_example_submission(public_data):
    folder = public_data / "activitynet-qa"
    result = scored(folder / "val_q.json", folder / "pred_val_example.json", "qa")
    assert "by its makers' rule, where 2 is not two, the accuracy is 39.8%" in str(result)
    assert result.metrics["all"]["accuracy"].value == pytest.approx(0.3985, abs=5e-5)
    items = result.items.values()
    same = {item.id for item in items if item.answer == item.label.lower()}
    assert round(100 * len(same) / len(items), 2) == 39.84  # by its makers' rule
    differences = [(item.answer, item.label) for item in items if item.scores["accuracy"] != (item.id in same)]
    assert differences == [("2", "two")]


def test_a_file_of_right_answers_is_no_submission(tmp_path):
    write_json(tmp_path / "x_q.json", [{"video_name": "a", "question": "who", "question_id": "a_1"}])
    write_json(tmp_path / "x_a.json", [{"answer": "cook", "question_id": "a_1"}])
    with pytest.raises(InputError, match=r"x_a\.json:prediction=COLUMN"):
        scored(tmp_path / "x_q.json", tmp_path / "x_a.json", "qa")


@pytest.mark.parametrize(("reference", "model"), [("output", "model_output"), ("response", "model_answer")])
def test_two_columns_of_answers_are_refused_until_one_is_named(reference, model):
    questions, file = CASES / "two-columns/questions.json", CASES / f"two-columns/{reference}_is_reference.jsonl"
    with pytest.raises(InputError, match=f"`{reference}` and `{model}` differ.*{file.name}:prediction={model}"):
        scored(questions, file)
    assert accuracy(questions, f"{file}:prediction={model}") == 0.5


def test_a_transcript_is_not_asked():
    file = CASES / "two-columns/transcript_in_text.csv"
    with pytest.raises(InputError, match=r"`text` and `question` differ.*csv:question=question"):
        load_dataset(str(file))
    data = load_dataset(f"{file}:question=question")
    assert (data.name, data.path) == ("transcript_in_text", file)
    assert all(question.text.endswith("audible?") for question in data.questions)


@pytest.mark.parametrize(
    "more", [{"text": "dog"}, {"prompt": "Who is there?"}, {"label": "No"}, {"ground_truth": "No"}]
)
def test_other_rival_columns_are_refused(more):
    with pytest.raises(InputError, match="differ"):
        dataset([DOG | more])


@pytest.mark.parametrize(
    "more",
    [
        {"video_path": "clips/7.mp4"},
        {"prompt": "<video>\nListen. Is the dog barking? Be brief."},
        {"caption": "A dog in a yard."},
        {"reference": "Yes, it is."},
        {"ground_truth": True, "prompt": None},
    ],
)
def test_columns_that_rightly_differ_change_nothing(more):
    assert dataset([DOG | more]).questions == dataset([DOG]).questions


def test_any_column_can_be_named(tmp_path):
    file = tmp_path / "lr=1.csv"
    file.write_text("Title\nSample,Prompt EN,gold,label\na,Is the dog barking?,yes,dog\n")
    source = f"{file}:video=sample,question=Prompt EN,label=gold"
    assert load_dataset(source).questions == dataset([DOG]).questions
    assert split_name("lr=1.csv:label=gold", tmp_path) == (None, "lr=1.csv:label=gold")
    assert parse_model("predictions:out.jsonl:prediction=said").name == "out"
    for settings, cause in [("answer=gold", "ROLE=COLUMN"), ("label=silver", "column `silver`")]:
        with pytest.raises(InputError, match=cause):
            load_dataset(f"{file}:{settings}")
    odd = write_json(tmp_path / "q:label=gold", [DOG])
    assert bare_file(odd) == odd == bare_file(Path(f"{odd}:label=answer"))


@pytest.mark.parametrize("file", ["api_failure", "error_prefix", "error_word", "open_error_word"])
def test_a_scripts_failure_is_no_answer(file):
    folder, is_open = CASES / "failure-text-scored", file.startswith("open")
    questions, kind = ("open_questions.json", "qa") if is_open else ("questions.json", "yes-no")
    with pytest.raises(InputError, match=r"2 of 4 questions have no answer:(\n.*a2 .*){2}$"):
        scored(folder / questions, folder / f"{file}.jsonl", kind)


@pytest.mark.parametrize("label", ["Yes", "harp"])
def test_other_crash_markers(replies, label):
    markers = ["[ERROR]", "Error: no audio", "torch.OutOfMemoryError: CUDA", "Error code: 429 - {}", "API_ERROR", "nan"]
    for text in [*markers, "Traceback (most recent call last):", "Error processing video a.mp4", float("nan")]:
        assert replies([DOG | {"answer": label}], [DOG | {"pred": text}]) == [None], text


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("error", "Error"),
        ("an error message", "error"),
        ("Error: disk full", "ERROR: disk full"),
        ("a goal", "timeout"),
        ("two", "None"),
        ("a crash", "Error messages fill the screen."),
        ("joy", "Terror: a scream"),
        ("No", "No error is heard."),
    ],
)
def test_a_real_answer_is_not_taken_for_a_crash(replies, label, text):
    assert replies([DOG | {"answer": label}], [DOG | {"pred": text}]) == [text]


@pytest.mark.parametrize("failure", [{"pred": "ERROR: x"}, {"pred": None}, {"error": {"code": 500}}])
def test_a_later_failure_does_not_hide_behind_an_answer(replies, failure):
    rows = [DOG | {"pred": "Yes"}, {"video": "a", "question": DOG["question"]} | failure]
    assert (replies([DOG], rows), replies([DOG], rows[::-1])) == ([None], ["Yes"])


@given(
    st.sampled_from(["", "<video>", "Question: ", "USER: <image>\n", "From the sound, ", "Watch this.\n\n"]),
    st.sampled_from(["", " Be brief.", "\nOptions: yes, no", " ASSISTANT:", "<|im_end|>"]),
    st.sampled_from(["?", ""]),
)
def test_a_question_is_found_in_any_prompt(tmp_path_factory, before, after, mark):
    texts = [f"{text}{mark}" for text in ("is it loud", "is it loud outside", "why is it loud", "Listen. is it loud")]
    data = dataset([DOG | {"question": text} for text in texts])
    said = [{"video": "a", "prompt": before + text + after, "pred": text} for text in texts]
    found = match_predictions(write_json(tmp_path_factory.getbasetemp() / "p.json", said), data, Prompting())
    assert all(found[question.id] == Answer(question.text) for question in data.questions)


@pytest.mark.parametrize("other", ["Why is the dog barking?", "Is the dog barking loudly?"])
def test_a_longer_question_is_no_prompt(replies, other):
    assert replies([DOG, CAT], [DOG | {"question": other, "pred": "x"}, CAT | {"pred": "No"}]) == [None, "No"]


def test_a_mismatch_shows_a_wording_from_each_side(replies):
    with pytest.raises(InputError, match=r"(?s)p\.json.*'Any barks\?'.*q\.json.*'Is the dog barking\?'"):
        replies([DOG], [DOG | {"question": "Any barks?", "pred": "Yes"}])


def test_row_numbers_are_not_taken_for_ids(replies):
    questions = [DOG | {"id": 1}, CAT | {"id": 2}]
    assert replies(questions, [CAT | {"id": 1, "pred": "c"}, DOG | {"id": 2, "pred": "d"}]) == ["d", "c"]
    assert replies(questions, [{"id": 2.0, "pred": "c"}, {"id": 9, "pred": "x"}, {"id": 8, "pred": "x"}]) == [None, "c"]
    assert replies(questions, [{"id": 1, "question": "Does the dog bark?", "pred": "d"}]) == ["d", None]
    with pytest.raises(InputError, match="another data set"):
        replies(questions, [{"id": 1, "video": "z", "question": "How many harps?", "pred": "2"}])


def test_clips_of_one_name_are_told_apart_by_their_folders(replies):
    questions = [DOG | {"video": f"{folder}/1.mp4"} for folder in "xy"]
    assert replies(questions, [DOG | {"video": f"/data/{own}/1.mp4", "pred": own} for own in "yx"]) == ["x", "y"]


def test_a_picture_with_another_sound_is_another_clip(tmp_path):
    row = {"video_path": "a.mp4", "audio_path": "b.wav", "question": "Dog?", "answer": "yes"}
    data = load_dataset(str(write_json(tmp_path / "q.json", [row, row | {"audio_path": None}])))
    said = [{"videos": ["/d/a.mp4"], "audios": [f"/d/{own}.wav"], "query": "Dog?", "response": own} for own in "bc"]
    found = match_predictions(write_json(tmp_path / "p.json", said), data, Prompting())
    replies = {question.video: found[question.id] for question in data.questions}
    assert replies["a.mp4 + b.wav"] == Answer("b") and isinstance(replies["a.mp4"], Failure)


CHOICE = {"video": "a", "question": "What is heard?", "answer": "A"}


@pytest.mark.parametrize(
    "options",
    [
        {"candidates": ["harp", "drum"], "answer": "harp"},
        {"options": {"A": "harp", "B": "drum"}},
        {"A": "harp", "B": "drum"},
        {"option_0": "harp", "option_1": "drum", "answer": 1},
        {"a0": "harp", "a1": "drum", "answer": 0},
        {"choices": "harp|drum", "answer": "drum"},
        {"prompt": "What is heard? (A) harp (B) drum"},
        {"question": "A harp or a drum?", "options": ["A. harp", "B. drum"]},
    ],
)
def test_options_that_the_model_would_not_see_are_refused(tmp_path, options):
    data = load_dataset(str(write_json(tmp_path / "q.json", [CHOICE | options, DOG | {"options": ["Yes", "No"]}])))
    data = data.for_task(shows_options=False)
    task_named("yes-no").slices(data)
    with pytest.raises(InputError, match=r"row 1: `\w+` holds options.*suites/choice"):
        task_named("qa").slices(data)


@pytest.mark.parametrize("more", [{}, {"options": ["A. harp", "B. drum"]}, {"A": "harp", "B": "drum", "C": None}])
def test_options_in_the_questions_text_are_asked(tmp_path, more):
    row = CHOICE | {"question": "What is heard?\nA. harp\nB. drum"} | more
    data = load_dataset(str(write_json(tmp_path / "q.json", [row]))).for_task(shows_options=False)
    assert [question.text for question in task_named("qa").slices(data)["all"]] == [row["question"]]


@pytest.mark.parametrize("kind", ["qa", "captions"])
def test_a_list_of_choices_is_refused(kind):
    with pytest.raises(InputError, match="suites/choice"):
        task_named(kind).slices(load_dataset(str(CASES / "options-dropped/questions.json")))


@pytest.mark.parametrize(
    "file", ["daily-omni/qa.json", "omnivideobench/data.json", "omnivideobench/data.json:label=correct_option"]
)
def test_multiple_choice_benchmarks_are_refused(public_data, file):
    with pytest.raises(InputError, match="suites/choice"):
        task_named("qa").slices(load_dataset(str(public_data / file)))


def test_parquet_and_workbooks_read_like_json(tmp_path):
    import pandas as pd

    frame = pd.DataFrame([DOG, CAT | {"task": "Cats"}])
    frame.assign(media=[b"\xff", b"\xfe"]).to_parquet(tmp_path / "q.parquet")
    with pd.ExcelWriter(tmp_path / "q.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, startrow=2)
    for name in ("q.parquet", "q.xlsx"):
        assert load_dataset(str(tmp_path / name)).questions == dataset([DOG, CAT | {"task": "Cats"}]).questions
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "q.xlsx").read_bytes()[:200])
    with pytest.raises(InputError, match=r"cut\.xlsx: not a readable workbook"):
        load_dataset(str(tmp_path / "cut.xlsx"))


def test_a_small_file_cannot_unpack_beyond_the_limit(tmp_path, monkeypatch):
    import pyarrow as pa
    import pyarrow.parquet as pq

    monkeypatch.setattr(tables, "UNPACKING_MEMORY", 200 * 2**20)
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * 1000), ["x" * 2**20])
    pq.write_table(pa.table({"question": repeated}), tmp_path / "q.parquet", store_schema=False)
    with zipfile.ZipFile(tmp_path / "q.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("[Content_Types].xml", bytes(220 * 2**20))
    for name in ("q.parquet", "q.xlsx"):
        with pytest.raises(InputError, match="more than the limits"):
            load_dataset(str(tmp_path / name))


def test_two_lists_of_rows_are_refused(tmp_path):
    (tmp_path / "q.json").write_text(json.dumps({"train": [DOG], "test": [CAT]}, indent=1))
    with pytest.raises(InputError, match="both `train` and `test`"):
        load_dataset(str(tmp_path / "q.json"))
