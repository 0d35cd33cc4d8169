"""Where the towers' features are kept: checked files, within a size. A fault of the disk costs only speed."""

import errno
import fcntl
import math
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from ..base.files import digest
from .store import USE_NOTED_EVERY_SECONDS

FEATURES = "features"
VERSION = 1
MAX_SIZE = 64 * 2**30
# Clips come round in one order, so if the newest displaced the oldest, a data set that does not fit would never hit.
SPARED_SECONDS = 86_400
# Listing the files is slow, so each listing frees this share at once.
FREED_SHARE = 0.1
# Also the files of releases that kept features only for training, and the scratch that a killed write leaves.
_NAME = re.compile(r"[0-9a-f]{16}/([0-9a-f]{64}\.(entry|safetensors)|\.[0-9a-f]{50}\.[0-9a-f]{32}\.tmp)")


class FeatureFile(NamedTuple):
    used: float
    size: int
    path: Path


@dataclass
class _Tally:
    """What all processes have written, so that they need not list the files. It errs on the high side."""

    held: float = math.inf
    full_for: float = 0
    """When the run began that found no more room. It and earlier ones write no more."""


@dataclass(frozen=True)
class FeaturesFolder:
    """Any number of processes may use it at once. An entry is found by what made it, and from what."""

    cache: str
    """Not a Path, which every worker of a cluster would have to share. One that lacks it stores nothing."""
    max_size: float = MAX_SIZE
    began: float = field(default_factory=time.time)
    """When this run did."""

    def has(self, maker: str, key: str) -> bool:
        """It may yet prove damaged, or be removed."""
        with suppress(OSError):
            _note_use(self._path(maker, key))
            return True
        return False

    def get(self, maker: str, key: str) -> bytes | None:
        path = self._path(maker, key)
        with suppress(OSError), path.open("rb") as file:
            if file.readline(100) == _header(path, content := file.read()):
                _note_use(path)
                return content
            path.unlink()
        return None

    def put(self, maker: str, key: str, content: bytes) -> None:
        """If there is room."""
        path = self._path(maker, key)
        header, scratch = _header(path, content), path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex}.tmp")
        with suppress(OSError):
            try:
                if self._reserve(scratch, len(header) + len(content)):
                    with scratch.open("rb+") as file:  # Not synced: what a crash tears fails its checksum.
                        file.writelines((header, content))
                    with self._tally():  # A listing in progress could miss it under both names.
                        scratch.replace(path)
            except OSError as error:
                scratch.unlink(missing_ok=True)
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    self._give_room_back()

    def _path(self, maker: str, key: str) -> Path:
        return Path(self.cache, FEATURES, maker[:16], f"{digest(VERSION, maker, key)}.entry")

    def _reserve(self, scratch: Path, size: int) -> bool:
        """Makes that file at its full size, so that whoever lists the files next counts it."""
        with self._tally() as tally:
            if tally.full_for >= self.began:
                return False
            if tally.held + size > self._limit(tally.held):
                files = sorted(feature_files(Path(self.cache)))
                limit = self._limit(_size(files))
                files = _shrunk(files, limit)
                if size <= limit < _size(files) + size:
                    files = _shrunk(files, (1 - FREED_SHARE) * limit - size, self.began - SPARED_SECONDS)
                tally.held, tally.full_for = _size(files), 0
                if tally.held + size > limit:
                    tally.full_for = self.began if size <= limit else 0
                    return False
            for folder in reversed(scratch.parents[:2]):
                folder.mkdir(exist_ok=True)
            with scratch.open("xb") as file:
                tally.held += size
                file.truncate(size)
        return True

    def _limit(self, held: float) -> float:
        """Never more than half of the room that the disk would have without them."""
        return min(self.max_size, (held + shutil.disk_usage(self.cache).free) / 2)

    def _give_room_back(self) -> None:
        """A quota does not show as a lack of free space, and the answers must still be stored."""
        files = sorted(feature_files(Path(self.cache)))
        _shrunk(files, _size(files) / 2)
        with self._tally() as tally:
            tally.full_for = self.began

    @contextmanager
    def _tally(self) -> Iterator[_Tally]:
        """Held by one thread of one process at a time."""
        (locks := Path(self.cache, "locks")).mkdir(exist_ok=True)
        with (locks / FEATURES).open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            try:
                held, full_for = map(float, file.read().split())
                tally = _Tally(held, full_for)
            except ValueError:
                tally = _Tally()
            yield tally
            file.truncate(0)
            file.write(f"{tally.held} {tally.full_for}")


def feature_files(cache: Path) -> Iterator[FeatureFile]:
    """Links, and names that we would not have given, are someone else's."""
    for folder in (folder for folder in cache.glob(f"{FEATURES}/*/") if not folder.is_symlink()):
        for path in (path for path in folder.glob("*") if _NAME.fullmatch(f"{folder.name}/{path.name}")):
            with suppress(FileNotFoundError):  # A scratch file has just taken its final name.
                if S_ISREG((stat := path.lstat()).st_mode):
                    yield FeatureFile(stat.st_mtime, stat.st_size, path)


def remove_feature(path: Path) -> None:
    """Safe beside a run, which makes it again."""
    path.unlink(missing_ok=True)
    with suppress(OSError):
        path.parent.rmdir()


def _shrunk(files: list[FeatureFile], size: float, used_before: float = math.inf) -> list[FeatureFile]:
    """What is left once the first are removed, down to that size."""
    excess = _size(files) - size
    for index, file in enumerate(files):
        if excess <= 0 or file.used >= used_before:
            return files[index:]
        remove_feature(file.path)
        excess -= file.size
    return []


def _size(files: list[FeatureFile]) -> int:
    return sum(file.size for file in files)


def _header(path: Path, content: bytes) -> bytes:
    return f"avconflict features {VERSION} {zlib.crc32(content, zlib.crc32(path.name.encode())):08x}\n".encode()


def _note_use(path: Path) -> None:
    if time.time() - path.stat().st_mtime > USE_NOTED_EVERY_SECONDS:
        with suppress(OSError):  # A read-only folder is still read.
            os.utime(path)
