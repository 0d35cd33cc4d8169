"""A run of the suite that a test can watch and break while it is going."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from support.suite import SUITE

TESTS = Path(__file__).parents[1]
STEPPING_MODEL = ["--av-model=stepping=python:support.stepping_model:Model", "--av-revision=1", "--av-max-new-tokens=8"]


def python_path(*folders):
    """These and the tests' support, before whatever leads to the code under test."""
    return os.pathsep.join(map(str, filter(None, [*folders, TESTS, os.environ.get("PYTHONPATH")])))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_in(folder):
    """Found by their working folder, since an orphan is nobody's child."""
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(folder)]


def replicas_in(folder):
    found = []
    for process in processes_in(folder):
        with suppress(psutil.NoSuchProcess):
            found += [process] if "compute.replicas" in " ".join(process.cmdline()) else []
    return found


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def stored_answers(cache):
    """Also checks that the store is sound."""
    if not (cache / "store.sqlite").exists():
        return {}
    with closing(sqlite3.connect(cache / "store.sqlite", timeout=60)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'entries'").fetchone():
            return {}
        return dict(database.execute("SELECT key, value FROM entries WHERE key LIKE 'answer:%'"))


class LiveRun:
    """Leads a process group, as a shell's job does. It writes a baseline, results and a store inside `folder`."""

    def __init__(self, folder, *options, hold_at="", **env):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        for name in ("steps", "held", "results.json"):
            (folder / name).unlink(missing_ok=True)
        (folder / "hold_at").write_text(hold_at)
        own = [f"--rootdir={folder}", "--av-json=results.json", "--av-cache=cache", "--av-update", "-k", "test_bias"]
        with (folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, *SUITE, "-p", "support.stepping", *own, *options],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": python_path(), "TMPDIR": str(folder)} | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        if hold_at:
            self.wait_for((folder / "held").exists)

    @property
    def output(self):
        return (self.folder / "output").read_text()

    @property
    def steps(self):
        return (self.folder / "steps").read_text().split()

    @property
    def results(self):
        return json.loads((self.folder / "results.json").read_text())

    def wait_for(self, condition):
        wait_until(lambda: self.process.poll() is not None or condition())
        assert condition(), self.output

    def hold_again_at(self, moment):
        """Lets a held run go on that far."""
        (self.folder / "held").unlink()
        (self.folder / "hold_at").write_text(moment)
        self.wait_for((self.folder / "held").exists)

    def go_on(self):
        (self.folder / "hold_at").write_text("")

    def status(self):
        """Waits until it has ended, and left no process behind."""
        status = self.process.wait(300)
        wait_until(lambda: not processes_in(self.folder), 30)
        return status

    def passed(self):
        assert self.status() == 0, self.output
        return self


def assert_same_up_to_rounding(ours, theirs, path=""):
    """Equal, but that the clips beside it in a pass move p_yes, and so its metrics, in the last digits."""
    if isinstance(ours, str) and '"p_yes"' in ours:
        ours, theirs = json.loads(ours), json.loads(theirs)
    if isinstance(ours, list | dict):
        keys = ours.keys() if isinstance(ours, dict) else range(len(ours))
        assert keys == (theirs.keys() if isinstance(ours, dict) else range(len(theirs))), path
        for key in keys:
            assert_same_up_to_rounding(ours[key], theirs[key], f"{path}/{key}")
    elif "p_yes" in path or "calibration_error" in path:
        assert ours == pytest.approx(theirs, abs=1e-5), path
    else:
        assert ours == theirs, path
