"""Times a whole process, and watches the memory of it and its children."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).parent
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int
    """Resident, summed over the processes."""
    output: str


@dataclass(frozen=True)
class Contest:
    """One job done both ways. Making one fails unless both found the same."""

    size: str
    ours: Measured
    naive: Measured
    our_result: object
    naive_result: object
    agree: Callable[[object, object], bool] = lambda ours, naive: ours == naive

    def __post_init__(self) -> None:
        if not self.our_result or not self.agree(self.our_result, self.naive_result):
            raise SystemExit(
                f"The results differ on {self.size}.\nOurs, in {self.ours.seconds:.1f} s: {self.our_result!r:.2000}\n"
                f"Naive, in {self.naive.seconds:.1f} s: {self.naive_result!r:.2000}"
            )


def python(folder: Path, *arguments: object, status: int = 0) -> Measured:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(HERE), os.getenv("PYTHONPATH")]))}
    sizes, finished = [0], threading.Event()
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)], cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT
        )
        watcher = threading.Thread(target=_watch, args=(process, sizes, finished))
        watcher.start()
        _, code = os.waitpid(process.pid, 0)
        seconds = time.perf_counter() - start
        finished.set()
        watcher.join()
        output.seek(0)
        measured = Measured(seconds, max(sizes), output.read())
    if os.waitstatus_to_exitcode(code) != status:
        raise SystemExit(f"{arguments} exited with {os.waitstatus_to_exitcode(code)}:\n{measured.output[-4000:]}")
    return measured


def command(folder: Path, *arguments: object, status: int = 0) -> Measured:
    return python(folder, "-m", "avconflict", *arguments, status=status)


def suite(folder: Path, name: str, *options: object, status: int = 0) -> Measured:
    """With its store, baselines and `results.json` in the folder."""
    own = f"--rootdir={folder}", "--av-cache=cache", "--av-json=results.json", "-q", "--tb=no"
    return python(folder, "-m", "pytest", "--pyargs", f"avconflict.suites.{name}", *own, *options, status=status)


def _watch(process: psutil.Process, sizes: list[int], finished: threading.Event) -> None:
    family, polls = [process], 0
    while not finished.wait(POLL_SECONDS):
        with suppress(psutil.Error):
            # Finding the children reads every process's entry, and would take time from the job.
            if (polls := polls + 1) % 10 == 0:
                family = [process, *process.children(recursive=True)]
            sizes.append(sum(member.memory_info().rss for member in family if member.is_running()))
