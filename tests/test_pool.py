import tempfile
from concurrent.futures import Future
from pathlib import Path

import psutil
import pytest
from support.live_run import is_running, wait_until
from support.replica_tasks import (
    crash_with_a_child,
    crash_with_scratch,
    die_with_a_detached_helper,
    double,
    unpicklable,
    where,
)

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute import devices
from avconflict.harness.compute.devices import Placement, place_replicas
from avconflict.harness.compute.pool import Pool
from avconflict.harness.compute.replicas import ReplicaDied, ReplicaLeft
from avconflict.harness.datatools.cores import on_all_cores

CPU = Placement(("cpu",), 1)


def singly(task):
    return [[part] for part in task]


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(("poison", "cause"), [("crash", "exit status 3"), ("hang", "time limit")])
def test_only_the_task_that_kills_its_replica_fails(poison, cause, depth):
    with Pool([CPU]) as pool:
        results = list(pool.run(double, [[1, 2], [3, poison, 4], [5]], singly, depth))
    (death,) = [result for task, result in results if task == [poison]]
    assert cause in str(death)
    assert sorted(number for task, result in results if task != [poison] for number in result) == [2, 4, 6, 8, 10]


def test_a_replicas_children_neither_hide_its_death_nor_outlive_it(tmp_path):
    with Pool([CPU]) as pool:
        [(_, death)] = pool.run(crash_with_a_child, [tmp_path / "pids"], lambda task: [task])
    assert "exit status 3" in str(death)
    first, second = map(int, (tmp_path / "pids").read_text().split())
    wait_until(lambda: not is_running(first) and not is_running(second), 30)


@pytest.mark.parametrize("how", ["crash", "hang"])
def test_a_helper_in_a_session_of_its_own_does_not_outlive_its_replica(tmp_path, how):
    with Pool([CPU]) as pool:
        list(pool.run(die_with_a_detached_helper, [(tmp_path / "pids", how)], lambda task: []))
    wait_until(lambda: not is_running(int((tmp_path / "pids").read_text())), 10)


def test_scratch_folders_go_with_a_replica_whatever_made_them_and_wherever_tmpdir_now_points(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path.parent))
    with Pool([CPU]) as pool:
        list(pool.run(crash_with_scratch, [tmp_path / "folders"], lambda task: []))
    assert [Path(folder).exists() for folder in (tmp_path / "folders").read_text().splitlines()] == [False, False]


def test_a_result_that_cannot_be_sent_is_an_error():
    with Pool([CPU]) as pool, pytest.raises(RuntimeError, match="pickle"):
        list(pool.run(unpicklable, [0], singly))


class Scripted:
    """A provider of one replica, which finishes each task at once with `outcome(task)`."""

    kind, dtype, libraries = "cpu", "float32", None

    def __init__(self, outcome):
        self.outcome = outcome

    def replicas(self):
        return [self]

    def submit(self, function, task):
        future, outcome = Future(), self.outcome(task)
        future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)
        return future


def test_a_task_stays_whole_when_its_machine_leaves():
    outcomes = iter([ReplicaLeft(), ReplicaLeft(), "done"])
    assert list(Pool(Scripted(lambda task: next(outcomes))).run(None, [[1, 2]], singly)) == [([1, 2], "done")]


def test_a_task_that_takes_every_machine_down_fails_in_the_end():
    left = ReplicaLeft()
    provider = Scripted(lambda task: left if 2 in task else "done")
    assert list(Pool(provider).run(None, [[1, 2]], singly)) == [([1], "done"), ([2], left)]


def test_clips_that_were_never_tried_are_an_error_and_not_damaged_clips():
    pool = Pool(Scripted(lambda clip: ReplicaDied("it crashed") if clip >= 10 else clip))
    assert on_all_cores(pool, "Reading", int, [1, 10, 2]) == {1: 1, 10: "10: could not be read: it crashed", 2: 2}
    with pytest.raises(InputError, match="6 clips in a row failed; on 15: it crashed"):
        on_all_cores(pool, "Reading", int, range(20))


def test_results_that_came_with_an_error_are_given_before_it():
    provider = Scripted(lambda task: task or InputError("no"))
    results = Pool(provider).run(None, range(20), singly, depth=20)
    assert sorted(next(results)[1] for _ in range(19)) == list(range(1, 20))
    with pytest.raises(InputError):
        next(results)


def test_every_replica_gets_work_and_none_outlives_the_pool():
    with Pool([CPU, CPU]) as pool:
        places = {result for _, result in pool.run(where, range(6), singly)}
    assert [threads for _, threads in places] == ["1", "1"]
    assert not any(psutil.pid_exists(pid) for pid, _ in places)


@pytest.mark.parametrize(
    ("gpus", "mps", "given", "expected"),
    [
        (0, False, None, [(("cpu",), 8)]),
        (0, True, None, [(("mps",), 8)]),
        (2, False, None, [(("cuda:0",), 4), (("cuda:1",), 4)]),
        (4, False, "3, cuda:1", [(("cuda:3",), 4), (("cuda:1",), 4)]),
        (4, False, "0+1", [(("cuda:0", "cuda:1"), 8)]),
        (2, False, ",".join(["cpu"] * 9), [(("cpu",), 1)] * 8),
    ],
)
def test_devices_set_the_replicas_and_share_the_cores(monkeypatch, gpus, mps, given, expected):
    monkeypatch.setattr(devices, "cuda_count", lambda: gpus)
    monkeypatch.setattr(devices, "has_mps", lambda: mps)
    monkeypatch.setattr(devices, "core_count", lambda: 8)
    assert [(placement.devices, placement.threads) for placement in place_replicas(given)] == expected


@pytest.mark.parametrize("given", ["2", "tpu", "cpu,0"])
def test_a_device_that_is_not_there_is_refused(monkeypatch, given):
    monkeypatch.setattr(devices, "cuda_count", lambda: 2)
    with pytest.raises(InputError):
        place_replicas(given)
