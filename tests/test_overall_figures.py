"""The overall figures of AVHBench and CMM, and published figures beside multiple-choice runs."""

from dataclasses import replace

from support.made_up import dataset, run

from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.data.questions import AVHBENCH_QUESTIONS, MATCHING_TASK, SIGHT_TASK, SOUND_TASK
from avconflict.harness.report.published import published_tables
from avconflict.harness.tasks.yes_no import overall


def always_yes(rows, **stated):
    data = dataset([{"video": "v", "task": task, "text": text, "label": label} for task, text, label in rows])
    return run(replace(data, **stated), lambda question: "Yes")


def figures(table):
    return [str(cell) for row in table.cells for cell in row[1:]]


def test_avhbench_is_counted_three_ways():
    rows = [(SOUND_TASK, "a?", "Yes")] * 3 + [(SOUND_TASK, "b?", "No"), (SIGHT_TASK, "c?", "No")]
    other = always_yes([*rows, (MATCHING_TASK, "d?", "Yes")])
    result = other.model_copy(update={"provenance": other.provenance | {"questions": AVHBENCH_QUESTIONS}})
    # 4/6, (3/4 + 0 + 1)/3 and 1/3.
    assert figures(overall.avhbench([result, other])) == ["66.7%", "58.3%", "33.3%"]


def test_cmm_is_counted_two_ways():
    rows = [("overrely_audio_ignore_visual", "a?", "Yes"), ("overrely_visual_ignore_audio", "b?", "No")]
    rows.append(("visual-language", "c?", "No"))
    assert figures(overall.cmm([always_yes(rows, format="cmm"), always_yes(rows)])) == ["33.3%", "50.0%"]


def test_published_figures_stand_beside_daily_omni(public_data):
    data = load_dataset(str(public_data / "daily-omni/qa.json"), limit=3)
    [table] = published_tables([run(data, lambda question: question.label, kind="choice")])
    ours, *theirs = figures(table)
    assert (ours[:5], theirs) == ("100.0", ["82.4", "83.4", "70.7", "80.2"])
