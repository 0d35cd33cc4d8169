"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how many more are done."""
    if not total or not sys.stderr.isatty():
        yield _line_logger(label, total)
        return

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, speed_estimate_period=600) as progress:
        task = progress.add_task(label, total=total)
        yield lambda count: progress.advance(task, count)


def _line_logger(label: str, total: int) -> Callable[[int], None]:
    done, started = 0, time.monotonic()
    last_line = started

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            minutes = math.ceil((last_line - started) * (total - done) / max(done, 1) / 60)
            print(f"{label}: {done:,} of {total:,}, about {minutes} min left", file=sys.stderr, flush=True)

    return advance
