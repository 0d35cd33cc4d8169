"""Multiple-choice question files: plain tables, and the benchmarks as distributed."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import digest
from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.data.formats.option_cells import in_columns
from avconflict.harness.data.prompting import Prompting
from avconflict.harness.data.rows import Row
from avconflict.harness.datatools.check import check
from avconflict.harness.model.predictions import match_predictions

ROW = {"video": "v", "question": "What is heard?", "answer": "B"}
OPTIONS = ("a harp", "it's a drum", "rain, then wind")
LINES = ["A. harp", "B. drum"]


@pytest.fixture
def load(tmp_path):
    def loaded(rows, shows_options=True):
        (tmp_path / "q.json").write_text(json.dumps(rows))
        return load_dataset(str(tmp_path / "q.json")).for_task(shows_options=shows_options)

    return loaded


def marked(form, between):
    return between.join(form.format(*pair) for pair in zip("ABC", OPTIONS, strict=True))


@pytest.mark.parametrize(
    "cells",
    [
        *({"options": cell} for cell in (OPTIONS, json.dumps(OPTIONS), repr(OPTIONS), str(np.array(OPTIONS)))),
        {"choices": dict(zip("CBA", OPTIONS[::-1], strict=True))},
        {"choices": repr(dict(zip("ABC", OPTIONS, strict=True)))},
        {"options": "\r\n".join(OPTIONS)},
        *({"options": marked(form, "\n").split("\n")} for form in ("{}. {}", "({}) {}", "{}.{}", "{}: {}")),
        *({"options": marked("{}) {}", between)} for between in (" ", "; ", "\n")),
        dict(zip("ABCD", [*OPTIONS, None], strict=True)),
        dict(zip(["option_3", "option_2", "option_1"], OPTIONS[::-1], strict=True)),
        {"question": "What is heard? " + marked("({}) {}", " ")},
        {"question": "What is heard? (A) a harp, (B) it's a drum, or (C) rain, then wind"},
        {"options": [*OPTIONS, float("nan")]},
        {"question": "What is heard?\nOptions:\n" + marked("{}. {}", "\n"), "options": OPTIONS},
        *({"options": OPTIONS, "answer": truth} for truth in ("b", "(B)", "It's a drum.", "B. it's a drum")),
    ],
)
def test_every_form_gives_the_same_question(load, cells):
    [question] = load([ROW | cells]).questions
    assert (question.text, question.options, question.label) == ("What is heard?", OPTIONS, "B")
    assert question.id == "v:" + digest("", "What is heard?", "B", *OPTIONS)[:8]


@settings(max_examples=40, derandomize=True)
@given(st.lists(st.text("ab'\"\\,[] \né", min_size=1).filter(str.strip), min_size=2, max_size=10))
def test_a_written_list_is_read_back(options):
    for written in (repr(options), json.dumps(options), str(np.array(options, dtype=object))):
        assert in_columns(Row("", {"options": written})) == options


@pytest.mark.parametrize("options", [("A. Lincoln", "J. Adams"), ("A major", "B minor"), ("a.m.", "b.c.")])
def test_letters_out_of_order_are_text(load, options):
    assert load([ROW | {"options": options}]).questions[0].options == options


@pytest.mark.parametrize(
    ("options", "truths", "letters"),
    [
        (OPTIONS, [0, 2], "AC"),
        (OPTIONS, [1, "3.0"], "AC"),
        ([5, 7, 9], [9, 5], "CA"),
        ([1, 2, 3], [1, 3], "AC"),
        (["A", "B"], ["B", "A"], "BA"),
        (["No", "Yes"], ["Yes", "no"], "BA"),
    ],
)
def test_truths_that_are_certain(load, options, truths, letters):
    rows = [ROW | {"video": f"v{n}", "options": options, "answer": truth} for n, truth in enumerate(truths)]
    assert "".join(question.label for question in load(rows).questions) == letters


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"options": OPTIONS, "answer": 1}, "count from 0 or count from 1"),
        ({"options": [3, 2, 1], "answer": 3}, "count from 1 or be the options' texts"),
        ({"options": ["B", "A"]}, "could be A or B"),
        ({"options": ["B. drum", "A. harp"]}, "could be A or B"),
        ({"options": ["x", "x"], "answer": "x"}, "could be A or B"),
        ({"options": OPTIONS, "answer": "D"}, "no letter from A to C"),
        ({"options": OPTIONS, "answer": "A. it's a drum"}, "no letter from A to C"),
        ({"options": ["x"]}, "2 to 10 options, not 1"),
        ({"options": [*"abcdefghijk"]}, "2 to 10 options, not 11"),
        ({"A": "x", "B": None, "C": "z"}, "option B is empty"),
        ({"A": "x", "B": "y", "D": "z"}, "must be named A, B, C"),
        ({"options": "x, y"}, "must be a list"),
        ({"options": "['x', 'y'"}, "must be a list"),
        ({"options": "{" * 9999 + "x"}, "must be a list"),
        ({"options": OPTIONS, "choices": OPTIONS, "answer": "E"}, "no letter"),
    ],
)
def test_what_is_uncertain_is_refused(load, cells, cause):
    with pytest.raises(InputError, match=f"row 1: .*{cause}"):
        load([ROW | cells])


def test_an_instruction_is_no_part_of_the_last_option(load):
    [question] = load([ROW | {"question": "What? A. harp B. drum. Answer with a letter."}]).questions
    assert (question.text, question.options) == ("What?\nAnswer with a letter.", ("harp", "drum."))


@pytest.mark.parametrize(
    ("name", "clip"), [("daily-omni", "/x/Videos/v/v_video.mp4"), ("video-mme", "001"), ("avut", 7)]
)
def test_predictions_name_a_clip_as_its_benchmark_does(load, tmp_path, name, clip):
    (tmp_path / "p.json").write_text(json.dumps([{"video": clip, "question": "What?", "response": "B"}]))
    [reply] = match_predictions(tmp_path / "p.json", load(BENCHMARKS[name][0]), Prompting()).values()
    assert reply.text == "B"


def test_a_row_that_lost_its_options_is_refused(load):
    with pytest.raises(InputError, match="row 2: found no options"):
        load([ROW | {"options": OPTIONS}, ROW | {"options": None}])


@pytest.mark.parametrize(
    "cells",
    [
        {"question": "What? (A) harp (B) drum"},
        {"question": "What? (A) harp (B) drum", "answer": "neither"},
        {"options": ["Yes", "No"], "answer": "Yes"},
    ],
)
def test_other_suites_read_a_file_as_it_is_written(load, cells):
    row = ROW | cells
    [question] = load([row], shows_options=False).questions
    assert (question.text, question.label, question.options) == (row["question"], row["answer"], ())
    assert question.id == "v:" + digest("", row["question"], row["answer"])[:8]


def test_check_tells_questions_apart_by_their_options(load):
    [file] = check([load([ROW | {"options": OPTIONS}, ROW | {"options": ["x", "long"]}])], media=False).files
    skew = file.skew.choice["all"]
    assert (file.repeats, file.skew.open, file.skew.captions) == ([], {}, 0)
    assert (skew.chance, skew.most_common_share, skew.longest) == (pytest.approx(5 / 12), 1, 0.5)


ASKED = {"question": "What?", "answer": "B"}
BENCHMARKS = {
    "daily-omni": (
        [ASKED | {"Choice": LINES, "video_id": "v", "Type": "T", "video_duration": "30s"}],
        *("Videos/v/v_video.mp4", ["duration/30s"], "Question: What?\nChoices: ['A. harp', 'B. drum']\n"),
        {"Based on it, A": "B", " c.": "C", "It is A": None},
    ),
    "worldsense": (
        {
            "v": {
                "audio_class": ["x", "y"],
                "task0": ASKED | {"candidates": LINES, "task_domain": "d", "task_type": "T"},
            }
        },
        *("videos/v.mp4", ["task_domain/d", "audio_class/x", "audio_class/y"], "What?\nA. harp\nB. drum\nAnswer: "),
        {"Answer: C": "C", "Both": "B", "": None},
    ),
    "video-mme": (
        [
            {
                "video_id": "001",
                "videoID": "v",
                "duration": "long",
                "sub_category": "s",
                "task_type": "T",
                "options": LINES,
            }
            | ASKED
        ],
        *("data/v.mp4", ["duration/long", "sub_category/s"], "\nWhat?\nA. harp\nB. drum\nThe best answer is:", {}),
    ),
    "avut": (
        [
            ASKED
            | {
                "QA_id": 1,
                "video_id": 7,
                "video_path": "/a/v.mp4",
                "option_A": "harp",
                "option_B": "drum",
                "task_type": "T",
            }
        ],
        *("videos/v.mp4", [], "What?\nOptions:\nA. harp\nB. drum\n", {}),
    ),
    "video-holmes": (
        [ASKED | {"video ID": "v", "Question ID": 1, "Question Type": "Ta", "Options": {"A": "harp", "B": "drum"}}],
        *("videos/v.mp4", [], "is: What?. The options are: A: harp, B: drum. Your"),
        {"A <answer>A</answer><answer> C </answer>": "C", "D or B ": "B", "no": None},
    ),
    "av-speakerbench": (
        [ASKED | {"audio_visual_path": "av/v.mp4", "choices": repr(LINES), "task_id": "T", "category": "c"}],
        *("av/v.mp4", ["category/c"], "\nWhat?\nA. harp\nB. drum\nThe best answer is:"),
        {"Answer:(C), not A": "C", "Both": None},
    ),
    "omnivideobench": (
        [
            {
                "video": "v",
                "duration": "05:01",
                "questions": [
                    ASKED
                    | {
                        "options": ["A.harp", "B drum"],
                        "answer": "harp",
                        "correct_option": "B",
                        "question_type": "T",
                        "audio_type": "Music",
                    }
                ],
            }
        ],
        *("videos/v.mp4", ["audio_type/Music", "duration/5 to 10 min"], "Options:\nA.harp\nB drum\n\n"),
        {"So \\boxed{c}": "C", "B. drum": "B", "(A)": "A", "It is B": None},
    ),
    "svhalluc": (
        [
            ASKED
            | {"question": "What? (A) harp (B) drum", "video_path": "s/v.mp4", "task_type": "T", "task_type_abbr": "t"}
        ],
        *("s/v.mp4", [], "What? (A) harp (B) drum", {}),
    ),
}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_is_read_as_distributed(load, tmp_path, name):
    rows, clip, groups, wording, readings = BENCHMARKS[name]
    (tmp_path / clip).parent.mkdir(parents=True)
    (tmp_path / clip).touch()
    data = load(rows)
    [question] = data.questions
    assert (data.format, question.text, question.options, question.label) == (name, "What?", ("harp", "drum"), "B")
    assert (question.task[0], list(question.groups)) == ("T", groups)
    assert data.clip_files(question.video).whole == tmp_path / clip
    prompt, rotated = (data.protocol.prompt(own) for own in (question, replace(question, options=("drum", "harp"))))
    assert (wording in prompt.before + prompt.text, prompt.options) == (True, 2)
    swapped = wording.replace("harp", "_").replace("drum", "harp").replace("_", "drum")
    assert swapped in rotated.before + rotated.text
    assert {answer: data.protocol.reading(answer, question) for answer in readings} == readings


@pytest.mark.parametrize("header", [str, str.upper, " {} ".format])
def test_video_mme_keeps_both_ids_in_a_csv(load, tmp_path, header):
    pd.DataFrame(rows := BENCHMARKS["video-mme"][0]).rename(columns=header).to_csv(tmp_path / "q.csv")
    assert load_dataset(str(tmp_path / "q.csv")).questions == load(rows).questions


def test_a_group_is_one_slice_however_it_is_typed(load):
    [row] = BENCHMARKS["video-mme"][0]
    data = load([row | {"duration": typed} for typed in ("long", "Long.", "long")])
    assert slices(data)["duration/long"] == 3


def slices(data):
    return Counter(name for question in data.questions for name in (question.task, *question.groups))


def test_daily_omni_loads_whole(public_data):
    data = load_dataset(str(public_data / "daily-omni/qa.json"))
    assert (len(data.questions), len({question.video for question in data.questions})) == (1197, 684)
    types = {"Event Sequence": 306, "AV Event Alignment": 238, "Context understanding": 193, "Reasoning": 175}
    counts = types | {"Inference": 154, "Comparative": 131, "duration/30s": 647, "duration/60s": 550}
    assert slices(data).items() >= counts.items()
    assert sum(data.clip_files(question.video).whole.exists() for question in data.questions) == 9
    shown = "".join(data.protocol.prompt(question).before for question in data.questions)
    assert all(f"{row['Question']}\nChoices: {row['Choice']}\n" in shown for row in json.loads(data.path.read_text()))


def test_omnivideobench_loads_whole(public_data):
    data = load_dataset(str(public_data / "omnivideobench/data.json"))
    assert (len(data.questions), len({question.video for question in data.questions})) == (1000, 628)
    assert len({question.task for question in data.questions}) == 13
    assert [slices(data)[f"audio_type/{kind}"] for kind in ("Speech", "Sound", "Music")] == [762, 147, 91]
    rows = [row for clip in json.loads(data.path.read_text()) for row in clip["questions"]]
    assert Counter(question.label for question in data.questions) == Counter(row["correct_option"] for row in rows)
    shown = "".join(data.protocol.prompt(question).text for question in data.questions)
    assert all("\n".join([row["question"], "", "Options:", *row["options"], ""]) in shown for row in rows)
