"""Where training keeps its frozen-tower features, and the lock that keeps pruning away while it reads them."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..base.errors import InputError

FEATURES = "features"
_FOLDER_NAME = re.compile(r"[0-9a-f]{16}")
# The second form is the scratch file that a killed write leaves.
_FILE_NAME = re.compile(r"[0-9a-f]{64}\.safetensors|\.[0-9a-f]{50}\.[0-9a-f]{32}\.tmp")


@contextmanager
def using_features(cache: Path, towers: str) -> Iterator[Path]:
    """The folder for the towers with this digest. Any number of processes may use it at once."""
    folder = cache / FEATURES / towers[:16]
    with _lock_file(folder) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        if folder.is_dir():
            os.utime(folder)
        yield folder


def feature_files(cache: Path) -> dict[Path, list[Path]]:
    """By folder. Links, and names that we would not have given, are someone else's."""
    return {
        folder: files
        for folder in sorted(cache.glob(f"{FEATURES}/*/"))
        if _FOLDER_NAME.fullmatch(folder.name) and not folder.is_symlink() and (files := _own_files(folder))
    }


def remove_features(folder: Path) -> bool:
    """False, with nothing removed, if a training run is using them."""
    with _lock_file(folder) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        for path in _own_files(folder):
            path.unlink()
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
        return True


def _own_files(folder: Path) -> list[Path]:
    named_as_ours = [path for path in folder.glob("*") if _FILE_NAME.fullmatch(path.name)]
    return [path for path in named_as_ours if path.is_file() and not path.is_symlink()]


def _lock_file(folder: Path) -> IO[str]:
    locks = folder.parents[1] / "locks"
    try:
        locks.mkdir(parents=True, exist_ok=True)
        return (locks / f"{FEATURES}-{folder.name}").open("a+")
    except OSError as error:
        raise InputError(f"{locks}: cannot be written: {error.strerror}") from None
