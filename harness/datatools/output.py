"""An output folder that appears whole or not at all, and never in the place of anything."""

import glob
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ..base.errors import InputError

LEFT_OUT_FILE = "left_out.json"
SCRATCH_SUFFIX = ".avconflict-partial"


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a hidden folder beside `path`, which is renamed to it if the block succeeds."""
    try:
        target = path.resolve()
        if path.is_symlink() or target == Path.cwd() or (target.exists() and not _is_empty_folder(target)):
            raise InputError(f"{path}: already exists, and nothing is ever overwritten; name a new folder")
        target.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".{target.name[:50]}."
        _remove_abandoned(target.parent, prefix)
        with (
            tempfile.TemporaryDirectory(SCRATCH_SUFFIX, prefix, target.parent) as scratch,
            FileLock(Path(scratch, "lock")),
        ):
            folder = Path(scratch, "output")
            folder.mkdir()
            yield folder
            folder.rename(target)  # Fails if anything has been put there meanwhile.
    except OSError as error:
        raise InputError(f"{path}: could not be written: {error.strerror}") from None


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_mount() and not any(path.iterdir())


def _remove_abandoned(parent: Path, prefix: str) -> None:
    """What a killed run left. A run that is alive holds its lock."""
    for lock in parent.glob(f"{glob.escape(prefix)}*{SCRATCH_SUFFIX}/lock"):
        with suppress(OSError), FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent)


def write_rows(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    path.write_text("[\n" + ",\n".join(json.dumps(row) for row in rows) + "\n]\n", encoding="utf-8")
