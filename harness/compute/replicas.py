"""Replicas: processes behind `submit() -> Future`, which die with their parent."""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

import psutil

from ..base.errors import InputError
from .devices import Placement

MEDIA_SECONDS = 300
# Start times are worked out from the time of boot, which moves when the clock is set.
CLOCK_SLACK_SECONDS = 5
# How the paths of a replica's temporary folders begin. Its descendants inherit it, and its keeper removes them all.
SCRATCH_VARIABLE = "AVCONFLICT_SCRATCH_PREFIX"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
# By default glibc hands each large tensor back to the kernel, and faults its pages in again for the next layer.
KEEP_FREED_MEMORY = {"MALLOC_TOP_PAD_": str(2**26), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
# That threshold is glibc's highest. This has torch ask for huge pages from 2 MB up, so larger tensors fault less often.
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}
# oneDNN and torch each keep the kernels for 1,024 shapes, and every batch has shapes of its own. A long clip's
# attention cycles through about 100.
FEWER_KERNELS = dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "256")
# Not multiprocessing, which allows no children in a daemonic process such as a Dask worker.
SERVE = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
# Clears up after a replica when told to. If we die instead, it first gives the replica a second to end its own
# descendants, which one that hangs with the GIL held cannot do.
KEEPER = ("/bin/sh", "-c", 'read _ || sleep 1; kill -s KILL -- "-$1"; rm -rf -- "$2"*', "avconflict-keeper")

Sent = TypeVar("Sent")
Returned = TypeVar("Returned")


class ReplicaDied(Exception):
    """The process ended with work in hand."""


class ReplicaLeft(ReplicaDied):
    """Its machine went away, for which the work in hand is seldom to blame."""


is_replica = threading.Event()
"""Set in a process that is ours to end. Any other is the user's."""
_deadlines: list[float] = []
_setting_alarm = threading.Lock()


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Ends a replica if the block overruns. In any other process it does nothing.

    The kernel does it, with SIGALRM: a decoder that hangs in C cannot be interrupted, and may hold the GIL.
    """
    deadline = time.monotonic() + seconds
    _set_alarm(_deadlines.append, deadline)
    try:
        yield
    finally:
        _set_alarm(_deadlines.remove, deadline)


def _set_alarm(change: Callable[[float], None], deadline: float) -> None:
    if not is_replica.is_set():
        return
    with _setting_alarm:
        change(deadline)
        signal.setitimer(signal.ITIMER_REAL, max(min(_deadlines) - time.monotonic(), 0.001) if _deadlines else 0)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is removed even if this replica is killed."""
    parent, prefix = os.path.split(os.environ.get(SCRATCH_VARIABLE, "avconflict-"))
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent or None) as folder:
        yield Path(folder)


class Replica:
    """Runs `function(task, placement)` for each submitted task, in a thread of its own.

    Its process starts with the first task, and again with the first after it has ended.
    """

    def __init__(self, placement: Placement, environment: Mapping[str, str] = os.environ) -> None:
        self._placement, self._environment = placement, environment
        self.process: _Process | None = None

    def submit(self, function: Callable[[Sent, Placement], Returned], task: Sent) -> Future[Returned]:
        if not (self.process and self.process.alive):
            threads = dict.fromkeys(THREAD_VARIABLES, str(self._placement.threads))
            self.process = _Process(KEEP_FREED_MEMORY | HUGE_PAGES | FEWER_KERNELS | {**self._environment, **threads})
        return self.process.call(function, task, self._placement)


def stop_replicas(replicas: Iterable[Replica]) -> None:
    """Side by side, since a large process is slow to go."""
    processes = [replica.process for replica in replicas if replica.process]
    for process in processes:
        process.kill()
    for process in processes:
        process.join()


class _Process:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.alive = True
        name = uuid.uuid4().hex  # Not a process id, which containers that share a folder can have in common.
        self._mark = f"AVCONFLICT_REPLICA_{name}"
        scratch = str(Path(tempfile.gettempdir(), f"avconflict-replica-{name}-"))
        self._pipe, their_end = Pipe()
        with their_end:
            self._process = subprocess.Popen(
                [sys.executable, "-c", SERVE, str(their_end.fileno()), *(str(Path(p).absolute()) for p in sys.path)],
                env={**environment, self._mark: "1", SCRATCH_VARIABLE: scratch},
                stdin=subprocess.DEVNULL,
                stdout=2,  # What a model prints must not mix with the driver's output, which may be JSON.
                pass_fds=[their_end.fileno()],
                process_group=0,  # The driver takes Ctrl-C, and stops us.
            )
        self._started = psutil.Process(self._process.pid).create_time()
        self._keeper = subprocess.Popen(
            [*KEEPER, str(self._process.pid), scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._pending: dict[int, Future[Any]] = {}
        self._tickets = itertools.count()
        self._lock = threading.Lock()
        self._receiver = threading.Thread(target=self._receive, daemon=True)
        self._receiver.start()

    def call(self, function: Callable[..., Returned], *arguments: object) -> Future[Returned]:
        future: Future[Returned] = Future()
        with self._lock:
            if not self.alive:
                future.set_exception(self._death())
                return future
            ticket = next(self._tickets)
            self._pending[ticket] = future
            with suppress(OSError):  # The receiver reports the death.
                self._pipe.send((ticket, function, arguments))
        return future

    def kill(self) -> None:
        if self._process.returncode is None:
            _kill_with_children(self._process.pid)

    def join(self) -> None:
        self._receiver.join()

    def _receive(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                ticket, reply = self._pipe.recv()
                future = self._pending.pop(ticket)
                try:
                    future.set_result(unpack(reply))
                except Exception as error:
                    future.set_exception(error)
        self._process.wait()
        _kill_marked(self._mark, self._started)
        self._keeper.communicate(b"\n")
        with self._lock:
            self.alive = False
            self._pipe.close()
            for future in self._pending.values():
                future.set_exception(self._death())

    def _death(self) -> ReplicaDied:
        code = self._process.returncode
        if code == -signal.SIGALRM:
            return ReplicaDied("it ran past the time limit, and its process was stopped")
        if code == -signal.SIGKILL:
            return ReplicaDied("its process was killed, which usually means that the machine ran out of memory")
        return ReplicaDied(f"its process crashed with exit status {code}")


def _kill_with_children(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                # A group also holds those whose parents have gone, which are no longer our descendants.
                if os.getpgid(process.pid) == process.pid:
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()


def _kill_marked(mark: str, started: float) -> None:
    """A dead replica's helper in a session of its own can be told only by the variable that it inherited."""
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.create_time() >= started - CLOCK_SLACK_SECONDS and mark in process.environ():
                _kill_with_children(pid)


def packed(function: Callable[..., object], *arguments: object) -> bytes:
    """A call's result or error, in a form that the driver can always load."""
    try:
        return pickle.dumps((function(*arguments), None))
    except InputError as error:
        return pickle.dumps((None, InputError(str(error))))
    except BaseException:
        return pickle.dumps((None, RuntimeError(f"in a replica:\n{traceback.format_exc()}")))


def unpack(reply: bytes) -> Any:
    result, error = pickle.loads(reply)
    if error:
        raise error
    return result


def serve(descriptor: int) -> None:
    del sys.argv[1:]
    is_replica.set()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # To a terminal we are a background job, which it may stop on output.
    pipe = Connection(descriptor)
    # Held open by a process that a model starts, the pipe would hide our death.
    os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=pipe.close)
    sending = threading.Lock()

    def run(ticket: int, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
        reply = packed(function, *arguments)
        with sending, suppress(OSError):
            pipe.send((ticket, reply))

    # This thread only listens, so it sees the pipe close at once when the parent dies, however it dies.
    try:
        while True:
            threading.Thread(target=run, args=pipe.recv(), daemon=True).start()
    except (EOFError, OSError):
        _kill_with_children(os.getpid())
    except Exception:
        traceback.print_exc()
        os._exit(1)
