"""A pytest plugin that notes a run's steps in `steps`, and holds the run at the one named in `hold_at`."""

import ctypes
import signal
import sqlite3
import sys
import time
from pathlib import Path

from avconflict.harness.compute.replicas import Replica

AUDITED = {"subprocess.Popen": "spawn", "fcntl.flock": "lock", "os.rename": "rename"}


def step(name):
    with Path("steps").open("a") as steps:
        print(name, file=steps)
    moment = f"{name}-{Path('steps').read_text().split().count(name)}"
    if Path("hold_at").read_text() == moment:
        Path("held").touch()
        while Path("hold_at").read_text() == moment:
            time.sleep(0.005)


def hang():
    """As a call into C can: with the GIL held, so that no other thread of the process runs."""
    Path("hanging").touch()
    ctypes.PyDLL(None).sleep(600)


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
    connect, submit = sqlite3.connect, Replica.submit

    def on_statement(statement):
        if statement.startswith("CREATE"):
            step("create")
        elif "INTO entries" in statement and "'answer:" in statement:
            step("insert")
        elif statement == "COMMIT":
            step("commit")

    def traced_connect(*arguments, **settings):
        database = connect(*arguments, **settings)
        database.set_trace_callback(on_statement)
        return database

    def traced_submit(*arguments):
        future = submit(*arguments)
        step("submit")
        return future

    def on_event(event, arguments):
        if event in AUDITED and "__pycache__" not in str(arguments):
            step(AUDITED[event])

    sqlite3.connect, Replica.submit = traced_connect, traced_submit
    sys.addaudithook(on_event)
