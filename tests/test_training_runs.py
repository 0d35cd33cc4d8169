"""A training run's folder stands for its checkpoints."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.made_up import dataset, question_rows, run

import avconflict
from avconflict.harness.base.options import Options
from avconflict.harness.configuration import Configuration
from avconflict.harness.report.content import Section
from avconflict.harness.report.curves import curves
from avconflict.harness.results.verdict import Verdict
from avconflict.harness.ungated import hints


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def save(here, *names):
    for folder in (here / name for name in names):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": "mini"}))
        save_file({"a": np.zeros(4)}, folder / "adapter_model.safetensors")
    return folder


def found(*specs):
    models = Configuration(Options(model=specs)).models(())
    # Another process knows each by its spec alone.
    assert [Configuration(Options(model=specs)).model(own).name for own in models] == [m.name for m in models.values()]
    return [(own.name, own.training_run, own.step) for own in models.values()]


@pytest.mark.parametrize(
    "form",
    [
        "checkpoint-{}",
        "step-{}",
        "step_{:05}",
        "global_step{}",
        "global_step_{}",
        "{}",
        "v0-20260101-093000/checkpoint-{}",
    ],
)
def test_checkpoints_come_in_step_order(here, form):
    save(here, *(f"run/{form.format(step)}" for step in (1000, 0, 500)), "run/checkpoint-500-merged")
    (here / "run/runs").mkdir()
    (here / "run/config.json").write_text("{}")
    assert found("run") == [("run@0", "run", 0), ("run@500", "run", 500), ("run@1000", "run", 1000)]


def test_runs_with_equal_names_are_told_apart(here):
    save(here, "a/out/checkpoint-5", "b/out/checkpoint-5", "c/v10-20260101-093000/5", "c/v9-20260101-090000/5")
    assert found("a/out", "b/out") == [("a/out@5", "a/out", 5), ("b/out@5", "b/out", 5)]
    assert found("x=a/out", "b/out", "c") == [
        ("x@5", "x", 5),
        ("out@5", "out", 5),
        ("c/v9@5", "c/v9", 5),
        ("c/v10@5", "c/v10", 5),
    ]
    assert found("a/out/checkpoint-5", "b/out/checkpoint-5") == [
        ("a/out/checkpoint-5", "a/out", 5),
        ("b/out/checkpoint-5", "b/out", 5),
    ]
    assert found("a/out/checkpoint-5", "main=b/out/checkpoint-5") == [("checkpoint-5", "out", 5), ("main", None, None)]


def test_a_final_model_in_the_root_is_still_that_model_and_a_prefix_gives_all(here):
    save(here, "run", "run/checkpoint-5", "run/checkpoint-10")
    (here / "run/checkpoint-10/global_step10").mkdir()  # DeepSpeed's state.
    assert found("run", "run/checkpoint-10") == [("run", None, None), ("checkpoint-10", "run", 10)]
    (hint,) = hints(Configuration(Options(model=("run",))))
    assert hint.endswith("its 2 checkpoints, give checkpoints:run")
    save(here, "short", "short/checkpoint-5")
    (hint,) = hints(Configuration(Options(model=("short",))))
    assert hint.endswith("its 1 checkpoint, give checkpoints:short")
    (hint,) = hints(Configuration(Options(model=("mini+run",))))
    assert hint.endswith("give mini+checkpoints:run") and len(found("mini+checkpoints:run")) == 3
    assert not list(hints(Configuration(Options(model=("checkpoints:run",)))))
    assert found("checkpoints:run") == [("run@5", "run", 5), ("run@10", "run", 10), ("run@final", "run", None)]
    (here / "run/trainer_state.json").write_text('{"global_step": 12}')
    assert found("x=checkpoints:run")[-1] == ("x@final", "x", 12)


def _cut_short(folder):
    path = folder / "adapter_model.safetensors"
    path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (_cut_short, "adapter_model.safetensors is cut short"),
        (lambda own: (own / "adapter_model.safetensors").rename(own / "optimizer.pt"), "it has no weights"),
        (lambda own: (own / "adapter_config.json").unlink(), "it has no config.json"),
        (lambda own: own.rename(own.with_name("tmp-checkpoint-10")), "the trainer has not finished"),
        (
            lambda own: (own / "model.safetensors.index.json").write_text('{"weight_map": {"a": "b.safetensors"}}'),
            "b.safetensors is missing",
        ),
    ],
)
def test_a_half_written_checkpoint_is_named(here, damage, cause):
    damage(save(here, "run/checkpoint-5", "run/checkpoint-10"))
    with pytest.raises(
        avconflict.InputError, match=f"(?s)1 of its 2 checkpoints are not whole.*checkpoint-10: {cause}"
    ):
        found("run")


def test_where_one_model_is_wanted_a_run_is_refused(here):
    save(here, "run/checkpoint-5", "run/checkpoint-10")
    with pytest.raises(avconflict.InputError, match=r"2 checkpoints; give one, such as .*checkpoint-10"):
        avconflict.evaluate("run")
    with pytest.raises(avconflict.InputError, match="holds no checkpoints"):
        found("checkpoints:run/checkpoint-5")


def test_stored_results_give_the_curves(here):
    data = dataset(question_rows(10))
    for step, learned in (1000, 10), (0, 0), (500, 4):
        result = run(data, lambda q, n=learned: q.label if int(q.video) < n else "Yes", name=f"r@{step}")
        result.model_copy(update={"training_run": "r", "step": step}).save(here / f"{step}.json")
    section = Section("set", list(map(Verdict.not_gated, avconflict.load(here))))
    (plot,) = curves(section.summary.comparisons)
    assert plot.figure.axes[0].lines[0].get_xydata() == pytest.approx(np.array([[0, 50], [500, 70], [1000, 100]]))
