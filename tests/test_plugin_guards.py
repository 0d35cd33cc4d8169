"""What the plugin settles before any work."""

import json

import pytest
from support.in_process import run_pytest, suite
from support.made_up import question_rows, write_json

OPTIONS = ["--av-data=set.json", "--av-model=always-yes"]


@pytest.fixture
def project(tmp_path):
    write_json(tmp_path / "set.json", question_rows(20))
    return tmp_path


def test_a_setup_plan_runs_and_writes_nothing(project):
    finished = suite(project, *OPTIONS, "--setup-plan", "--av-update")
    assert finished.status == 0 and "SETUP" in finished.output
    assert [path.name for path in project.iterdir()] == ["set.json"]


def test_a_gate_whose_slices_the_sample_lacks_is_an_error(project):
    rows = question_rows(20)
    write_json(project / "set.json", [row | {"task": f"task {row['video_id']}"} for row in rows])
    marks = ", ".join(repr(f"task {video}") for video in sorted({row["video_id"] for row in rows}))
    (project / "test_mine.py").write_text(f"import pytest\n@pytest.mark.av_slices({marks})\ndef test(av_change): ...")
    finished = run_pytest(project, "test_mine.py", *OPTIONS, "--av-update", "--av-limit=1")
    assert finished.status == 4 and "nothing would be tested for 'task " in finished.output


def test_results_cannot_go_into_a_models_folder(project):
    (project / "ckpt").mkdir()
    write_json(project / "ckpt" / "config.json", {"model_type": "mini"})
    finished = suite(project, "--av-data=set.json", "--av-model=ckpt", "--av-json=ckpt/results.json")
    assert finished.status == 4 and "results.json: is in a model's folder" in finished.output
    assert not (project / "cache").exists()


def test_numbers_in_a_native_table_are_read_and_named_outputs_may_be_links(project):
    (project / "pyproject.toml").write_text("[tool.pytest]\nav_tolerance = 2.5\nav_limit = 3\n")
    (project / "out").mkdir()
    (project / "out" / "latest.json").symlink_to("../kept.json")
    finished = suite(project, *OPTIONS, "-c", "pyproject.toml", "--av-update", "--av-json=out/latest.json")
    assert finished.status == 0, finished.output
    (run,) = json.loads((project / "kept.json").read_text())["runs"]
    assert len(run["items"]) == len(question_rows(3))


@pytest.mark.parametrize(("line", "cause"), [("av_limit = 2.5", "whole number"), ("av_revision = 1.10", "a string")])
def test_a_value_of_the_wrong_type_is_one_error(project, line, cause):
    (project / "pyproject.toml").write_text(f"[tool.pytest]\n{line}\n")
    finished = suite(project, *OPTIONS, "-c", "pyproject.toml")
    assert finished.status == 4 and finished.output.count(cause) == 1, finished.output
