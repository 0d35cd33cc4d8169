"""The mechanism suite as a user runs it, on a model whose mechanism is known."""

import json
import os
import re
import shutil

import pytest
from PIL import Image
from support.made_up import write_json
from support.oracle import shallow_checkpoint
from support.planted import write_planted_data, write_planted_model
from support.running import command_here, replicas_here, suite_here
from support.suite import suite
from support.tiny_omni import write_qwen25_omni

from avconflict import compare
from avconflict.harness.base.errors import InputError
from avconflict.harness.mechanism.heads import HeadAudit
from avconflict.harness.mechanism.study import open_study

OPTIONS = ["--av-data=planted.json", "--av-model=planted"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mechanism")
    write_planted_data(folder)
    write_planted_model(folder / "planted", folder / "videos")
    finished = suite_here(
        folder, *OPTIONS, "--av-update", "--av-artifacts=out", "--av-strengths=0.25,1", name="mechanism"
    )
    assert finished.status == 0, finished.output
    return folder, finished


@pytest.fixture(scope="module")
def found(first):
    return {analysis["analysis"]: analysis for analysis in first[1].results["analyses"]}


def values(analysis, metric):
    return {row: metrics[metric]["value"] for row, metrics in analysis["metrics"].items() if metric in metrics}


def test_the_commitment_layer_is_the_snap_layer(found):
    assert set(values(found["lens"], "snap_layer").values()) == {4}
    assert found["lens"]["facts"]["conflict/No"]["top_token"] == ["a"] * 4 + ["No"] * 2


def test_the_comparison_head_and_the_bias_head_are_found_and_no_other(found):
    labels = {head: facts["label"] for head, facts in found["heads"]["facts"].items() if facts["label"] != "none"}
    assert labels == {"L3H1": "conflict resolution", "L3H2": "bias only"}
    assert len(found["heads"]["facts"]) == 12 and values(found["heads"], "delta")["L3H1"] == -0.5


def test_patching_follows_the_sound_to_the_comparison_head(found):
    recovered = values(found["patching"], "recovered")
    expected = {"audio 3": 1, "audio 4": 0, "text 3": 0, "text 4": 1, "video 3": 0, "L3H1": 1, "L3H2": 0}
    assert {site: recovered[site] for site in expected} == pytest.approx(expected, abs=0.05)


def test_steering_the_prior_moves_the_criterion_both_ways_and_a_random_direction_does_not(found):
    shifts = values(found["interventions"], "criterion_change")
    assert shifts["steer 1"] < -1 and shifts["steer -1"] > 1
    assert shifts["steer 0.25"] == 0  # too weak to cross either class's margin
    assert min(abs(shifts[f"steer {strength} (random)"]) for strength in (1, -1)) < 1
    assert found["interventions"]["facts"]["steer 1"]["verdict"] == "accuracy, d' and criterion fell"


def test_figures_are_written(first):
    names = {path.name for path in (first[0] / "out").rglob("*.png") if Image.open(path).width > 500}
    assert names == {"figure2-heads.png", "head-map.png", "figure3-lens.png", "figure4-survival.png", "patching.png"}


def test_a_second_run_passes_from_the_store_without_torch(first, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('torch was imported')")
    (tmp_path / "torch/version.py").write_text("cuda = hip = None")  # Read alone, to tell a ROCm build.
    options = [*OPTIONS, "--av-strengths=0.25,1", "--av-exact", "-n2"]
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    second = suite(first[0], *options, name="mechanism", PYTHONPATH=path)
    assert (second.status, second.results["work"]["answered"]) == (0, 0), second.output
    assert second.results["analyses"] == first[1].results["analyses"]


def test_the_gate_and_diff_fail_when_the_snap_layer_and_a_head_move(first):
    folder = first[0]
    write_planted_model(folder / "changed", folder / "videos", commitment_layer=5, comparison=0.6)
    options = ["--av-data=planted.json", "--av-model=planted=changed", "-k", "lens or heads", "--av-screen=1"]
    finished = suite_here(folder, *options, "--av-devices=cpu,cpu", name="mechanism")
    assert finished.status == 1 and "2 failed" in finished.output
    assert "all: snap_layer 4.000 [4.000, 4.000] -> 5.000" in finished.output
    assert "L3H1: logit_delta" in finished.output and "L3H2:" not in finished.output
    (heads,) = (analysis for analysis in finished.results["analyses"] if analysis["analysis"] == "heads")
    assert heads["metrics"].keys() == {"L3H1", "L3H2"} and heads["facts"]["L4H0"]["label"] == "not measured"

    shutil.copytree(folder / "baselines", folder / "two", ignore=shutil.ignore_patterns("surv*", "patch*", "inter*"))
    compared = command_here(folder, "diff", "two", "results.json")
    assert compared.status == 1 and "snap_layer 4.000" in compared.output
    assert command_here(folder, "diff", "baselines", "baselines").status == 0


def test_a_calibrated_head_that_the_baseline_screened_out_is_reported_if_the_model_changed(found):
    new = HeadAudit.model_validate(found["heads"] | {"kind": "heads"})
    old = new.model_copy(deep=True)
    del old.metrics["L3H1"]
    old.facts["L3H1"] = {"label": "not measured"}
    assert compare(old, new).regressions == []
    old.provenance["weights"] = "older"
    (drift,) = compare(old, new).regressions
    assert str(drift).startswith("L3H1: newly calibrated")


def test_an_update_on_fewer_questions_leaves_a_fuller_baseline_as_it_is(first):
    path = first[0] / "baselines/planted/planted/heads.json"
    before = path.read_bytes()
    small = ["-k", "heads", "--av-questions=4", "--av-layers=5-5"]
    finished = suite_here(first[0], *OPTIONS, *small, "--av-update", name="mechanism")
    assert finished.status == 1 and "was left as it is" in finished.output and path.read_bytes() == before


def test_a_saved_intervention_runs_in_the_conflict_suite_like_any_variant(first):
    models = ["--av-model=planted", "--av-model=out/planted/planted/steer_1", "--av-model=out/planted/planted/steer_-1"]
    finished = suite_here(first[0], "--av-data=planted.json", *models, "--av-max-new-tokens=1", "--av-update")
    rates = [run["metrics"]["all"]["yes_rate"]["value"] for run in finished.results["runs"]]
    assert (rates, finished.results["work"]["model_loads"]) == ([0.5, 1, 0], 1)
    assert "For each of steer_1 and steer_-1: it was trained on 24 of these 48 clips" in finished.output

    saved = json.loads((first[0] / "out/planted/planted/damp_1/intervention.json").read_text())
    write_json(first[0] / "out/planted/planted/damp_1/intervention.json", saved | {"weights": "older"})
    stale = suite_here(first[0], "--av-data=planted.json", "--av-model=out/planted/planted/damp_1")
    assert stale.status == 4 and "have changed since it was fitted" in stale.output


def test_interventions_fitted_under_a_perturbation_leave_the_plain_ones_as_they_are(first):
    plain, muted = (first[0] / f"out/planted/{name}/steer_1/intervention.json" for name in ("planted", "planted+mute"))
    before = plain.read_text()
    options = ["--av-perturb=mute", "--av-artifacts=out", "--av-strengths=1", "--av-questions=8", "--av-update"]
    finished = suite_here(first[0], *OPTIONS, *options, "-k", "interventions", name="mechanism")
    assert finished.status == 0, finished.output
    assert plain.read_text() == before != muted.read_text()


def test_what_does_not_apply_is_skipped_with_the_reason(first, tmp_path):
    finished = suite_here(tmp_path, "--av-model=always-yes", name="mechanism")
    assert "5 skipped" in finished.output and "only returns text" in finished.output
    rows = json.loads((first[0] / "planted.json").read_text())
    write_json(first[0] / "lonely.json", [rows[0], rows[3]])
    finished = suite_here(first[0], "--av-data=lonely.json", "--av-model=planted", "-k", "patching", name="mechanism")
    assert "1 skipped" in finished.output and "no conflicting clip with an agreeing twin" in finished.output


@replicas_here()
def test_an_audit_resumes_and_twins_can_be_declared(first, tmp_path):
    folder = first[0]
    rows = json.loads((folder / "planted.json").read_text())
    agreeing, conflicting = rows[0:8:2], rows[9:16:2]  # no two share a picture track
    declared = [row | {"twin": twin["video_id"]} for row, twin in zip(conflicting, agreeing, strict=True)]
    data = write_json(folder / "declared.json", agreeing + declared)
    with open_study(folder / "planted", data, cache=tmp_path, layers="3-3") as study:
        whole = study.heads()
        assert len(study.patching().items) == 4
    with open_study(folder / "planted", data, cache=tmp_path, layers="3-3") as study:
        lost = "SELECT key FROM entries WHERE value LIKE '%ablated%' LIMIT 3"
        with study.runner.store._database as database:
            database.execute(f"DELETE FROM entries WHERE key IN ({lost})")
        assert (study.heads(), study.runner.work.answered) == (whole, 3)
    with (
        open_study(folder / "planted", data, cache=tmp_path, layers="3-9") as study,
        pytest.raises(InputError, match="0 to 5"),
    ):
        study.heads()


@replicas_here()
def test_the_documented_notebook_code_runs_and_takes_strings(first, request, tmp_path, monkeypatch, capsys):
    page = (request.config.rootpath / "docs" / "mechanism.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    given = f'"{first[0]}/planted", "{first[0]}/planted.json", cache="dir", videos="{first[0]}/videos"'
    shutil.copytree(first[0] / "cache", tmp_path / "dir")
    monkeypatch.chdir(tmp_path)
    exec(code.replace('"mini-actc", "demo"', given), names := {})
    assert "L3H1 conflict resolution" in capsys.readouterr().out and Image.open("lens.png").width
    assert names["study"].runner.work.answered == 0 < names["study"].runner.work.cached


def test_answers_and_an_analysis_of_one_model_load_it_once_in_a_real_replica(first, tmp_path):
    options = [f"--av-data={first[0]}/planted.json", f"--av-model={first[0]}/planted", "--av-limit=4", "--av-update"]
    finished = suite(
        tmp_path, "avconflict.suites.mechanism", *options, "--av-max-new-tokens=1", "-k", "lens or accuracy"
    )
    assert finished.status == 0, finished.output
    results = finished.results
    assert (len(results["runs"]), len(results["analyses"]), results["work"]["model_loads"]) == (1, 1, 1)


def test_it_runs_on_videollama2_and_qwen_omni(tmp_path, tmp_path_factory):
    write_qwen25_omni(tmp_path / "omni")
    models = [f"--av-model=videollama2={shallow_checkpoint(tmp_path_factory)}", "--av-model=omni"]
    data = write_planted_data(tmp_path, pairs=2)
    small = ["--av-layers=1-1", "--av-positions=text", "--av-screen=2", "--av-strengths=1", "--av-frames=2"]
    finished = suite_here(
        tmp_path,
        *models,
        f"--av-data={data}",
        *small,
        "-k",
        "not (patching and videollama2)",
        "--av-update",
        name="mechanism",
    )
    assert finished.status == 0 and len(finished.results["analyses"]) == 9, finished.output
