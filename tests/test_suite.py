"""The suite, baselines and `diff` as a user meets them, on answers that need no model."""

import gc
import json
import re
import shutil

import pytest
from support.in_process import command, run_pytest, suite
from support.made_up import OTHER, question_rows, write_json, write_predictions
from support.suite import python

from avconflict.harness.base.allocation import move_to_oldest_generation, rare_collections

ROWS = question_rows(60)
OPTIONS = ["--av-data=set.json", "--av-model=ckpt=predictions:answers.json"]
BASELINE = "baselines/set/ckpt/greedy.json"


def deaf(row):
    return OTHER[row["label"]] if "heard" in row["text"] and int(row["video_id"]) % 2 else row["label"]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write_json(folder / "set.json", ROWS)
    write_predictions(folder / "answers.json", ROWS)
    assert suite(folder, *OPTIONS, "--av-update").status == 0
    return folder


@pytest.fixture
def project(template, tmp_path):
    """A data set, perfect answers and their baseline."""
    return shutil.copytree(template, tmp_path / "project")


def test_unchanged_answers_pass_and_rewrite_the_same_bytes(project):
    before = (project / BASELINE).read_bytes()
    write_json(project / "set.json", ROWS[::-1])
    assert suite(project, *OPTIONS, "--av-exact").status == 0
    assert suite(project, *OPTIONS, "--av-update").status == 0
    assert (project / BASELINE).read_bytes() == before


def test_what_the_calling_process_froze_stays_frozen(project):
    gc.freeze()
    assert suite(project, *OPTIONS).status == 0 and gc.get_freeze_count() > 0


def test_objects_are_aged_beside_those_that_python_3_12_freezes_by_itself(monkeypatch):
    monkeypatch.setattr(gc, "get_freeze_count", lambda: 375)
    with rare_collections():
        young = []
        move_to_oldest_generation()
        assert not any(own is young for own in gc.get_objects(0))


def test_one_changed_answer_changes_one_question_line(project):
    before = (project / BASELINE).read_text().partition('"items"')[2].splitlines()
    write_predictions(project / "answers.json", ROWS, lambda row: "Hm" if row is ROWS[7] else row["label"])
    suite(project, *OPTIONS, "--av-update")
    after = (project / BASELINE).read_text().partition('"items"')[2].splitlines()
    (changed,) = [new for old, new in zip(before, after, strict=True) if old != new]
    assert '"answer": "Hm"' in changed


@pytest.mark.parametrize("workers", [0, 2])
def test_a_regression_is_an_ordinary_failed_test(project, workers):
    write_predictions(project / "answers.json", ROWS, deaf)
    finished = suite(project, *OPTIONS, f"-n{workers}", "--tb=short")
    assert finished.status == 1
    assert re.search(r"FAILED .*test_accuracy\[ckpt-set-greedy-conflict\]", finished.output)
    assert not re.search(r"FAILED .*agreement", finished.output)
    assert "accuracy on conflict: 100.0% -> 60.0%" in finished.output
    assert '00001 "Dog heard?" (truth Yes): "Yes" -> "No"' in finished.output


@pytest.mark.parametrize("selection", [[], ["-n2"], ["-k", "bias and conflict"]])
def test_with_no_baseline_the_tables_print_and_one_test_fails(project, selection):
    shutil.rmtree(project / "baselines")
    finished = suite(project, *OPTIONS, *selection)
    assert finished.status == 1 and re.search(r"\b1 failed", finished.output)
    assert "--av-update" in finished.output and "Matched gap" in finished.output
    assert not (project / "baselines").exists()


def test_k_selects_slices_and_not_the_folder_called_conflict(project):
    (run,) = suite(project, *OPTIONS, "-k", "conflict").results["runs"]
    assert {item["condition"] for item in run["items"].values()} == {"conflict"}
    assert all(name.endswith("conflict") for name in run["metrics"])
    finished = suite(project, *OPTIONS, "--av-model=always-no", "-k", "ckpt and matching")
    (run,) = finished.results["runs"]
    assert {item["task"] for item in run["items"].values()} == {"AV Matching"} and finished.status == 0


@pytest.mark.parametrize("narrowing", [["-k", "conflict"], ["--av-limit=20"]])
def test_a_narrowed_update_never_shrinks_a_baseline(project, narrowing):
    before = (project / BASELINE).read_bytes()
    assert suite(project, *OPTIONS, "--av-update", *narrowing).status == 0
    write_predictions(project / "answers.json", ROWS, deaf)
    finished = suite(project, *OPTIONS, "--av-update", *narrowing)
    assert finished.status == 1 and "without -k, --av-limit" in finished.output
    assert (project / BASELINE).read_bytes() == before


def test_an_unanswered_question_fails_the_run_and_writes_no_baseline(project):
    before = (project / BASELINE).read_bytes()
    write_predictions(project / "answers.json", ROWS[1:], deaf)
    finished = suite(project, *OPTIONS, "--av-update")
    assert finished.status == 1 and "1 of 300 questions have no answer" in finished.output
    assert "all" not in finished.results["runs"][0]["metrics"]
    assert (project / BASELINE).read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "cause", "replaceable"),
    [
        (lambda text: text[:900], "not valid JSON", True),
        (lambda text: text.replace(' "notes"', '<<<<<<< HEAD\n "notes"'), "merge-conflict marks", True),
        (lambda text: text.replace('"questions": "', '"questions": "0'), "incomparable", True),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "newer avconflict", False),
    ],
    ids=["cut", "merge", "other", "newer"],
)
def test_an_unusable_baseline_fails_and_is_named(project, damage, cause, replaceable):
    (project / BASELINE).write_text(damage((project / BASELINE).read_text()))
    finished = suite(project, *OPTIONS)
    assert finished.status == 1 and cause in finished.output and BASELINE in finished.output
    assert (suite(project, *OPTIONS, "--av-update").status == 0) == replaceable


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--av-data=other=absent.json", "-n2"], "absent.json: No such file"),
        (["--av-decoder=beam"], "unknown decoder 'beam'"),
        (["--av-json=baselines"], "cannot be written"),
        (["--av-limit=few"], "whole number"),
        (["--av-model=ckpt=always-no"], "both called 'ckpt'"),
        (["--av-mute"], "already made"),
        (["--av-model=./nowhere"], "no such model folder"),
    ],
)
def test_bad_options_get_one_message(project, options, cause):
    finished = suite(project, *OPTIONS, *options)
    assert (finished.status, finished.output.count(cause)) == (4, 1)
    assert "Traceback" not in finished.output


def test_terminal_escapes_in_answers_stay_text(project):
    write_predictions(project / "answers.json", ROWS, lambda row: "\x1b[2J\x07")
    finished = suite(project, *OPTIONS)
    assert "\\x1b[2J" in finished.output and "\x1b[2J" not in finished.output


def test_ini_keys_work_from_any_folder(project):
    (project / "pytest.ini").write_text("[pytest]\nav_data = set.json\nav_model = ckpt=predictions:answers.json\n")
    (project / "elsewhere").mkdir()
    options = ["-c", "../pytest.ini", "--pyargs", "avconflict.suites.conflict"]
    finished = run_pytest(project / "elsewhere", *options)
    assert finished.status == 0 and "ckpt: no regression" in finished.output


def test_the_documented_tests_run_on_our_fixtures(project, request):
    page = (request.config.rootpath / "docs" / "own-tests.md").read_text()
    (project / "test_mine.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    assert run_pytest(project, "test_mine.py", *OPTIONS).status == 0
    write_predictions(project / "answers.json", ROWS, deaf)
    finished = run_pytest(project, "test_mine.py", "-n2", *OPTIONS)
    assert finished.status == 1 and "3 failed" in finished.output


def test_a_mistyped_slice_is_an_error_and_not_a_skip(project):
    (project / "test_mine.py").write_text(
        "import pytest\n@pytest.mark.av_slices('conflicts')\ndef test_it(av_slice): ..."
    )
    finished = run_pytest(project, "test_mine.py", *OPTIONS)
    assert finished.status == 4 and "no slice matches 'conflicts'" in finished.output


def test_the_summary_fails_only_what_was_selected(project):
    write_predictions(project / "answers.json", ROWS, deaf)
    finished = suite(project, *OPTIONS, "-k", "instruction")
    assert finished.status == 0 and "FAILED" not in finished.output and "not selected would fail" in finished.output


def test_an_unrelated_pytest_run_loads_only_our_hooks(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\ndef test_it():\n"
        "    assert not {'numpy', 'pydantic', 'torch'} & set(sys.modules)\n"
        "    assert 'avconflict.harness.plugin.hooks' in sys.modules\n"
    )
    assert python(tmp_path, "-m", "pytest", "-p", "no:hypothesispytest").status == 0


def test_diff_exits_0_1_or_2(project):
    assert command(project, "diff", "baselines", "results.json").status == 0
    write_predictions(project / "answers.json", ROWS, deaf)
    suite(project, *OPTIONS, "--av-update", "--av-baselines=new")
    worse = command(project, "diff", "baselines", "new")
    assert (
        worse.status == 1 and "accuracy on conflict: 100.0% -> 60.0%" in worse.output and "Dog heard?" in worse.output
    )
    assert command(project, "diff", BASELINE, "results.json", "--tolerance=100").status == 0
    assert command(project, "diff", "new", "baselines").status == 0
    assert command(project, "diff", "new", "baselines", "--exact").status == 1

    other = json.loads((project / BASELINE).read_text())
    other["provenance"]["questions"] = "other"
    for bad in ("absent.json", "set.json", write_json(project / "other.json", other).name):
        refused = command(project, "diff", BASELINE, bad)
        assert refused.status == 2 and bad in refused.output and "Traceback" not in refused.output


def test_a_run_that_lost_a_question_is_not_passed_as_narrowed(project):
    cut = json.loads((project / BASELINE).read_text())
    cut["items"].popitem()
    assert command(project, "diff", BASELINE, write_json(project / "cut.json", cut)).status == 2
