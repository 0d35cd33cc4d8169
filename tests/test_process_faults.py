"""Whole runs that are killed, interrupted or hung, and then run again."""

import os
import random
import signal
import sys
import time
from contextlib import chdir, closing

import psutil
import pytest
from support.live_run import STEPPING_MODEL, LiveRun, kill, processes_in, python_path, replicas_in, stored_answers

from avconflict import load
from avconflict.harness.configuration import single_case
from avconflict.harness.evaluation import evaluate
from avconflict.harness.model.runner import Runner

CLIPS, QUESTIONS_PER_CLIP = 4, 5
QUICK = [*STEPPING_MODEL, f"--av-limit={CLIPS}", "--av-devices=cpu"]
MODEL = STEPPING_MODEL[0].partition("=")[2]
INTERRUPTED = pytest.ExitCode.INTERRUPTED
# Each kill falls on a seeded one of the times that an unbroken run takes that step.
DRIVER_STEPS = ["create", "spawn", "load", "lock", "submit", "answer", "answered", "insert", "commit", "rename"]
REPLICA_STEPS = ["load", "submit", "answer", "answered", "insert"]
KILLS = [*(("driver", step) for step in DRIVER_STEPS), *(("replica", step) for step in REPLICA_STEPS)]


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "run"
    kill([*processes_in(tmp_path / "run"), *processes_in(tmp_path / "other")])


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = LiveRun(tmp_path_factory.mktemp("unbroken"), *QUICK).passed()
    assert len(set(stored_answers(run.folder / "cache").values())) == CLIPS * QUESTIONS_PER_CLIP
    return run


def written(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("baselines/**/*.json")}


def assert_same_result(run, unbroken):
    assert run.results["runs"] == unbroken.results["runs"]
    assert written(run.folder) == written(unbroken.folder) != {}
    assert stored_answers(run.folder / "cache") == stored_answers(unbroken.folder / "cache")


def resumed(folder, model=MODEL, cache="cache", revision="1"):
    """The result and the work of the same run from this process, which is quicker to start than pytest."""
    with chdir(folder):
        (folder / "hold_at").write_text("")
        options = {"cache": cache, "revision": revision, "limit": CLIPS, "devices": "cpu", "max_new_tokens": 8}
        case = single_case(model, "demo", "yes-no", options)
        with closing(Runner(case.options)) as runner:
            return evaluate([case], runner)[0], runner.work


def assert_resumes(broken, unbroken):
    """Only the clip in hand may be lost, and all that was kept is sound and is used."""
    kept = stored_answers(broken.folder / "cache")
    assert kept.items() <= stored_answers(unbroken.folder / "cache").items()
    assert len(kept) >= (broken.steps.count("answered") - 1) * QUESTIONS_PER_CLIP
    assert written(broken.folder).items() <= written(unbroken.folder).items()
    assert not list(broken.folder.glob("avconflict-replica-*"))
    result, work = resumed(broken.folder)
    assert work.cached == len(kept) and [result] == load(unbroken.folder / "results.json")
    assert stored_answers(broken.folder / "cache") == stored_answers(unbroken.folder / "cache")


@pytest.mark.parametrize(("seed", "victim", "step"), [(seed, *row) for seed, row in enumerate(KILLS)])
def test_a_kill_at_any_moment_changes_no_result(folder, unbroken, seed, victim, step):
    steps = unbroken.steps
    if victim == "replica":  # It lives from the first step that it takes to the commit of its last answers.
        start, end = steps.index("load"), len(steps) - steps[::-1].index("insert") + 1
    else:
        start, end = 0, len(steps)
    count = random.Random(seed).randint(steps[:start].count(step) + 1, steps[:end].count(step))
    run = LiveRun(folder, *QUICK, hold_at=f"{step}-{count}")
    if victim == "driver":
        run.process.kill()
        assert run.status() == -signal.SIGKILL
        assert_resumes(run, unbroken)
        if step == "rename":  # It was writing its files.
            assert_same_result(LiveRun(folder, *QUICK).passed(), unbroken)
    else:
        (replica,) = replicas_in(folder)
        replica.kill()
        run.go_on()
        assert_same_result(run.passed(), unbroken)


def slowdown():
    """How many times slower than on an idle machine a process runs just now."""
    wall, own = time.monotonic(), time.thread_time()
    while time.thread_time() - own < 0.05:
        pass
    return (time.monotonic() - wall) / (time.thread_time() - own)


def press_ctrl_c(run):
    before, started = slowdown(), time.monotonic()
    os.killpg(run.process.pid, signal.SIGINT)
    run.process.wait(3 * before)
    assert time.monotonic() - started < 2 * max(before, slowdown())
    assert run.status() == INTERRUPTED and "Traceback" not in run.output, run.output


with_and_without_xdist = pytest.mark.parametrize("xdist", ["-n0", "-n1"])


@with_and_without_xdist
def test_ctrl_c_during_model_work(folder, unbroken, xdist):
    run = LiveRun(folder, *QUICK, xdist, hold_at="answer-3")
    press_ctrl_c(run)
    assert_resumes(run, unbroken)


@with_and_without_xdist
def test_ctrl_c_during_hashing(folder, tmp_path, xdist):
    weights = tmp_path / "weights"
    with weights.open("wb") as file:
        file.truncate(2**40)  # sparse
    try:
        run = LiveRun(folder, *QUICK, xdist, WEIGHTS=str(weights))
        run.wait_for(lambda: str(weights) in [file.path for file in psutil.Process(run.process.pid).open_files()])
        press_ctrl_c(run)
    finally:
        weights.unlink()
    assert stored_answers(folder / "cache") == {}


def waiting_run(folder, *options):
    """A second run on the store in `folder`."""
    run = LiveRun(folder.with_name("other"), *QUICK, f"--av-cache={folder}/cache", *options)
    run.wait_for(lambda: "Waiting for another run" in run.output)
    return run


def test_a_run_that_waits_for_another_can_be_interrupted_or_take_over_from_it(folder, unbroken):
    first = LiveRun(folder, *QUICK, hold_at="answer-3")
    for xdist in ("-n0", "-n1"):
        press_ctrl_c(waiting_run(folder, xdist))
    second = waiting_run(folder)
    first.process.kill()
    assert first.status() == -signal.SIGKILL
    assert second.passed().results["work"]["cached"] == 2 * QUESTIONS_PER_CLIP
    assert second.results["runs"] == unbroken.results["runs"]
    assert stored_answers(folder / "cache") == stored_answers(unbroken.folder / "cache")


def test_a_run_of_the_same_model_waits_for_the_answers_and_one_of_another_goes_ahead(folder, tmp_path, unbroken):
    first = LiveRun(folder, *QUICK, hold_at="answer-3")
    same = waiting_run(folder)
    assert resumed(tmp_path, cache=folder / "cache", revision="2")[1].cached == 0
    first.go_on()
    assert first.passed().results["runs"] == same.passed().results["runs"] == unbroken.results["runs"]
    assert [run.results["work"]["answered"] for run in (first, same)] == [CLIPS * QUESTIONS_PER_CLIP, 0]
    assert len(stored_answers(folder / "cache")) == 2 * CLIPS * QUESTIONS_PER_CLIP


@pytest.fixture(scope="module")
def clip(unbroken):
    (question, *_) = unbroken.results["runs"][0]["items"]
    return f"{question.partition(':')[0]}.mp4"


def test_a_hung_decoder_is_stopped_and_its_clip_named(folder, tmp_path, unbroken, clip):
    (tmp_path / "sitecustomize.py").write_text("import support.hung_decoder")
    run = LiveRun(folder, *QUICK, HANG_IN_DECODER=clip, PYTHONPATH=python_path(tmp_path))
    run.wait_for((folder / "hanging").exists)
    assert run.status() == pytest.ExitCode.USAGE_ERROR
    assert f"{clip}: could not be checked: it ran past the time limit" in run.output
    assert_resumes(run, unbroken)


@pytest.mark.parametrize("kind", ["python", "worker"])
def test_a_hung_model_fails_the_run_but_costs_one_clip(folder, unbroken, clip, kind, monkeypatch):
    model = MODEL if kind == "python" else f"stepping=worker:{sys.executable} -m support.stepping_model"
    monkeypatch.setenv("PYTHONPATH", python_path())
    run = LiveRun(folder, f"--av-model={model}", *QUICK[1:], "--av-timeout=2", HANG_IN_MODEL=clip)
    assert run.status() == pytest.ExitCode.TESTS_FAILED and "5 of 20 questions have no answer" in run.output
    assert not written(folder)
    result, work = resumed(folder, model)
    assert work.answered == QUESTIONS_PER_CLIP and result.items == load(unbroken.folder / "results.json")[0].items


def test_a_hung_replica_dies_with_a_killed_driver(folder, clip):
    run = LiveRun(folder, *QUICK, HANG_IN_MODEL=clip)
    run.wait_for((folder / "hanging").exists)
    run.process.kill()
    assert run.status() == -signal.SIGKILL
