"""Replicas: spawned processes behind `submit() -> Future`, which die with their parent."""

import itertools
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import psutil

from avconflict.harness.devices import Placement
from avconflict.harness.errors import InputError

EXIT_TIMED_OUT = 124
MEDIA_SECONDS = 300

Task = TypeVar("Task")
Result = TypeVar("Result")


class ReplicaDied(Exception):
    """The process ended with work in hand."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Ends this process if the block overruns: a decoder that hangs in C cannot be interrupted. For replicas only."""
    timer = threading.Timer(seconds, os._exit, [EXIT_TIMED_OUT])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is removed even if this replica is killed."""
    with tempfile.TemporaryDirectory(prefix=_scratch_prefix(os.getppid(), os.getpid())) as folder:
        yield Path(folder)


def _scratch_prefix(driver: int, replica: int | None) -> str:
    return f"avconflict-replica-{driver}-{replica}-"


def _remove_scratch(driver: int, replica: int | None) -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_scratch_prefix(driver, replica)}*"):
        shutil.rmtree(folder, ignore_errors=True)


class Replica:
    """Runs `function(task, placement)` for each submitted task, in a thread of its own."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.alive = True
        context = multiprocessing.get_context("spawn")
        self._pipe, their_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(their_end, placement))
        self._process.start()
        their_end.close()
        self._pending: dict[int, Future[Any]] = {}
        self._tickets = itertools.count()
        self._lock = threading.Lock()
        self._receiver = threading.Thread(target=self._receive, daemon=True)
        self._receiver.start()

    def submit(self, function: Callable[[Task, Placement], Result], task: Task) -> Future[Result]:
        future: Future[Result] = Future()
        ticket = next(self._tickets)
        with self._lock:
            if not self.alive:
                future.set_exception(self._death())
                return future
            self._pending[ticket] = future
        with suppress(OSError):  # The receiver reports the death.
            self._pipe.send((ticket, function, task))
        return future

    def close(self) -> None:
        if self.alive:
            _kill_with_children(self._process.pid)
        self._receiver.join()
        self._pipe.close()

    def _receive(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                ticket, result, error = self._pipe.recv()
                future = self._pending.pop(ticket)
                future.set_exception(error) if error else future.set_result(result)
        self._process.join()
        _remove_scratch(os.getpid(), self._process.pid)
        with self._lock:
            self.alive = False
            for future in self._pending.values():
                future.set_exception(self._death())

    def _death(self) -> ReplicaDied:
        code = self._process.exitcode
        if code == EXIT_TIMED_OUT:
            return ReplicaDied("it ran past the time limit, and its process was stopped")
        if code == -signal.SIGKILL:
            return ReplicaDied("its process was killed, which usually means that the machine ran out of memory")
        return ReplicaDied(f"its process crashed with exit status {code}")


def _kill_with_children(pid: int | None) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                # A group also holds those whose parents have gone, which are no longer our descendants.
                if process != parent and os.getpgid(process.pid) == process.pid:
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()


def _serve(pipe: Connection, placement: Placement) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The driver takes Ctrl-C, and closes us.
    os.dup2(2, 1)  # What a model prints must not mix with the driver's output, which may be JSON.
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(placement.threads)
    sending = threading.Lock()
    driver = os.getppid()

    def run(ticket: int, function: Callable[[Any, Placement], Any], task: Any) -> None:
        reply: tuple[Any, Exception | None]
        try:
            reply = function(task, placement), None
        except InputError as error:
            reply = None, InputError(str(error))
        except BaseException:
            reply = None, RuntimeError(f"in a replica:\n{traceback.format_exc()}")
        with sending, suppress(OSError):
            pipe.send((ticket, *reply))

    # This thread only listens, so it sees the pipe close at once when the parent dies, however it dies.
    try:
        while True:
            threading.Thread(target=run, args=pipe.recv(), daemon=True).start()
    except (EOFError, ConnectionError):
        pass
    except Exception:
        traceback.print_exc()
    _remove_scratch(driver, os.getpid())
    _kill_with_children(os.getpid())
