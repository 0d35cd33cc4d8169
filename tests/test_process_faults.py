"""Whole runs that are killed, interrupted or hung, and then run again."""

import os
import random
import signal
import sys
import time

import psutil
import pytest
from support.live_run import STEPPING_MODEL, TESTS, LiveRun, kill, processes_in, replicas_in, stored_answers

CLIPS, QUESTIONS_PER_CLIP = 4, 5
QUICK = [*STEPPING_MODEL, f"--av-limit={CLIPS}", "--av-devices=cpu"]
INTERRUPTED = pytest.ExitCode.INTERRUPTED
# Each kill falls on a seeded one of the times that an unbroken run takes that step.
DRIVER_STEPS = ["create", "spawn", "load", "lock", "submit", "answer", "answered", "insert", "commit", "rename"]
REPLICA_STEPS = ["load", "lock", "submit", "submit", "answer", "answered", "insert", "commit"]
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


def assert_resumes(broken, unbroken, options=QUICK):
    """Only the clip in hand may be lost, and all that was kept is sound and is used."""
    kept = stored_answers(broken.folder / "cache")
    assert kept.items() <= stored_answers(unbroken.folder / "cache").items()
    assert len(kept) >= (broken.steps.count("answered") - 1) * QUESTIONS_PER_CLIP
    assert written(broken.folder).items() <= written(unbroken.folder).items()
    assert not list(broken.folder.glob("avconflict-replica-*"))
    again = LiveRun(broken.folder, *options).passed()
    assert again.results["work"]["cached"] == len(kept)
    assert_same_result(again, unbroken)


def kill_at(folder, options, victim, moment, unbroken):
    run = LiveRun(folder, *options, hold_at=moment)
    if victim == "driver":
        run.process.kill()
        assert run.status() == -signal.SIGKILL
        assert_resumes(run, unbroken, options)
    else:
        (replica,) = replicas_in(folder)
        replica.kill()
        run.go_on()
        assert_same_result(run.passed(), unbroken)


@pytest.mark.parametrize(("seed", "victim", "step"), [(seed, *row) for seed, row in enumerate(KILLS)])
def test_a_kill_at_any_moment_changes_no_result(folder, unbroken, seed, victim, step):
    steps = unbroken.steps
    if victim == "replica":  # It lives from the first step that it takes to the commit of its last answers.
        start, end = steps.index("load"), len(steps) - steps[::-1].index("insert") + 1
    else:
        start, end = 0, len(steps)
    count = random.Random(seed).randint(steps[:start].count(step) + 1, steps[:end].count(step))
    kill_at(folder, QUICK, victim, f"{step}-{count}", unbroken)


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory, tiny_mini):
    options = [f"--av-model={tiny_mini}", "--av-limit=17", "--av-devices=cpu"]
    return options, LiveRun(tmp_path_factory.mktemp("unbroken"), *options).passed()


@pytest.mark.parametrize("victim", ["driver", "replica"])
def test_a_kill_while_a_real_model_has_a_batch_changes_no_result(folder, with_torch, victim):
    options, unbroken = with_torch
    moment = f"submit-{unbroken.steps.count('submit') - random.Random(victim).randrange(2)}"
    kill_at(folder, options, victim, moment, unbroken)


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


def test_a_run_of_another_model_shares_the_store_without_waiting(folder, unbroken):
    first = LiveRun(folder, *QUICK, hold_at="answer-3")
    other = LiveRun(folder.with_name("other"), *QUICK, f"--av-cache={folder}/cache", "--av-revision=2").passed()
    first.go_on()
    assert first.passed().results["runs"] == unbroken.results["runs"]
    assert other.results["work"]["cached"] == 0
    assert len(stored_answers(folder / "cache")) == 2 * CLIPS * QUESTIONS_PER_CLIP


@pytest.fixture(scope="module")
def clip(unbroken):
    (question, *_) = unbroken.results["runs"][0]["items"]
    return f"{question.partition(':')[0]}.mp4"


def test_a_hung_decoder_is_stopped_and_its_clip_named(folder, tmp_path, unbroken, clip):
    (tmp_path / "sitecustomize.py").write_text("import support.hung_decoder")
    run = LiveRun(folder, *QUICK, HANG_IN_DECODER=clip, PYTHONPATH=f"{tmp_path}{os.pathsep}{TESTS}")
    run.wait_for((folder / "hanging").exists)
    assert run.status() == pytest.ExitCode.USAGE_ERROR
    assert f"{clip}: could not be checked: it ran past the time limit" in run.output
    assert_resumes(run, unbroken)


@pytest.mark.parametrize("kind", ["python", "worker"])
def test_a_hung_model_fails_the_run_but_costs_one_clip(folder, unbroken, clip, kind):
    worker = [f"--av-model=stepping=worker:{sys.executable} -m support.stepping_model", *QUICK[1:]]
    options = QUICK if kind == "python" else worker
    run = LiveRun(folder, *options, "--av-timeout=2", HANG_IN_MODEL=clip)
    assert run.status() == pytest.ExitCode.TESTS_FAILED and "5 of 20 questions have no answer" in run.output
    assert not written(folder)
    again = LiveRun(folder, *options).passed()
    assert again.results["work"]["answered"] == QUESTIONS_PER_CLIP
    assert again.results["runs"][0]["items"] == unbroken.results["runs"][0]["items"]


def test_a_hung_replica_dies_with_a_killed_driver(folder, clip):
    run = LiveRun(folder, *QUICK, HANG_IN_MODEL=clip)
    run.wait_for((folder / "hanging").exists)
    run.process.kill()
    assert run.status() == -signal.SIGKILL
