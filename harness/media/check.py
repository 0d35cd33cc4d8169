"""Checks every clip before a model is loaded, and reports all that is wrong at once."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from avconflict.harness.devices import Placement
from avconflict.harness.errors import InputError
from avconflict.harness.jobs import ENGINE_VERSION
from avconflict.harness.pool import Pool
from avconflict.harness.progress import progress_bar
from avconflict.harness.replicas import MEDIA_SECONDS, ReplicaDied, time_limit
from avconflict.harness.store import Store

CLIPS_PER_TASK = 32


@dataclass(frozen=True)
class CheckedClip:
    picture: str | None
    """The video track's fingerprint, which a clip shares with its twins."""
    has_sound: bool
    notes: list[str]


def check_media(
    needs_sound: Mapping[Path, bool], digests: Mapping[Path, str], store: Store, pool: Pool
) -> dict[Path, CheckedClip]:
    """Raises one error that lists every missing, damaged or trackless file."""
    keys = {path: f"media:{ENGINE_VERSION}:{digests[path]}" for path in needs_sound if path in digests}
    known = store.get(keys.values())
    checked = {path: CheckedClip(**known[key]) for path, key in keys.items() if key in known}
    problems = {}
    for path, result in _probe_all([path for path in needs_sound if path not in checked], pool):
        if isinstance(result, str):
            problems[path] = result
        else:
            checked[path] = result
    store.put({key: asdict(checked[path]) for path, key in keys.items() if path in checked and key not in known})

    for path, clip in checked.items():
        if clip.picture is None:
            problems[path] = f"{path}: no video track"
        elif needs_sound[path] and not clip.has_sound:
            problems[path] = f"{path}: no audio track"
    if problems:
        listing = "\n".join(f"  {problems[path]}" for path in sorted(problems))
        raise InputError(f"{len(problems):,} of {len(needs_sound):,} clips cannot be used:\n{listing}")
    return checked


def _probe_all(paths: list[Path], pool: Pool) -> Iterable[tuple[Path, CheckedClip | str]]:
    tasks = [paths[start : start + CLIPS_PER_TASK] for start in range(0, len(paths), CLIPS_PER_TASK)]
    with progress_bar("Checking clips", len(paths)) as advance:
        for task, results in pool.run(_probe_in_replica, tasks, split=lambda task: [[path] for path in task]):
            if isinstance(results, ReplicaDied):
                yield from ((path, f"{path}: could not be checked: {results}") for path in task)
            else:
                yield from zip(task, results, strict=True)
            advance(len(task))


def _probe_in_replica(paths: list[Path], placement: Placement) -> list[CheckedClip | str]:
    from avconflict.harness.media.probe import MediaError, probe

    def check(path: Path) -> CheckedClip | str:
        try:
            with time_limit(MEDIA_SECONDS):
                info = probe(path)
        except MediaError as error:
            return str(error)
        return CheckedClip(info.video.fingerprint if info.video else None, info.audio is not None, list(info.notes))

    with ThreadPoolExecutor(placement.threads) as threads:
        return list(threads.map(check, paths))
