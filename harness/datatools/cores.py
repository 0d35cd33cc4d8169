"""Runs media work on every core, in processes that are stopped if a decoder hangs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from ..base.errors import InputError
from ..base.progress import progress_bar
from ..compute.devices import Placement, core_count
from ..compute.pool import MAX_DEATHS_IN_A_ROW, GivenUp, Pool
from ..compute.replicas import ReplicaDied, time_limit
from ..media.clip_files import ClipFiles
from ..media.container import MediaError

Job = TypeVar("Job")
Result = TypeVar("Result")


def open_cores() -> Pool:
    return Pool([Placement(("cpu",), 1)] * core_count())


def on_all_cores(
    pool: Pool,
    label: str,
    work: Callable[[Job], Result],
    jobs: Sequence[Job],
    files_of: Callable[[Any], ClipFiles] = ClipFiles.of,
) -> dict[Job, Result | str]:
    """Each job's result, or a message that names the file and what is wrong with it. Larger files get longer."""
    results: dict[Job, Result | str] = {}
    with progress_bar(label, len(jobs)) as advance:
        for job, result in pool.run(partial(_guarded, work, files_of), jobs, split=lambda job: [job]):
            if isinstance(result, GivenUp):
                last = next(reversed(results))
                raise InputError(f"stopped after {MAX_DEATHS_IN_A_ROW} clips in a row failed; on {last}: {result}")
            results[job] = f"{job}: could not be read: {result}" if isinstance(result, ReplicaDied) else result
            advance(1)
    return {job: results[job] for job in jobs}


def _guarded(
    work: Callable[[Job], Result], files_of: Callable[[Job], ClipFiles], job: Job, placement: Placement
) -> Result | str:
    try:
        with time_limit(files_of(job).patience):
            return work(job)
    except MediaError as error:
        return str(error)
    except OSError as error:  # of the machine, such as a scratch folder that cannot be made
        raise InputError(f"{error.filename or job}: {error.strerror}") from None
