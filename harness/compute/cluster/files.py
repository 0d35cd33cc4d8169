"""Makes sure that the files a replica read on another machine are the ones in its answers' keys."""

import io
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ...base.errors import InputError
from ...base.files import HoldsFiles, hash_file
from ..devices import Placement
from ..replicas import packed

Stamp = tuple[int, ...] | None
"""Equal on two machines for one file on a shared disk. Empty for a folder, and None for nothing."""


class Parcel(pickle.Pickler):
    """A value pickled with its paths made absolute, and the files and folders that it names on this machine."""

    def __init__(self, value: object) -> None:
        buffer = io.BytesIO()
        super().__init__(buffer)
        self.paths: set[Path] = set()
        self._holders: set[HoldsFiles] = set()
        self.dump(value)
        self.content = buffer.getvalue()
        self.paths |= {path.absolute() for holder in self._holders for path in holder.files}

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, HoldsFiles):
            self._holders.add(value)
        if isinstance(value, Path):
            self.paths.add(value.absolute())
            return Path, (str(value.absolute()),)
        return NotImplemented


def run_and_stamp(content: bytes, placement: Placement) -> bytes:
    """Runs in a replica. Gives the reply, even to a failed call, with the stamps of all that it or the task names."""
    function, task = pickle.loads(content)
    reply = packed(function, task, placement)
    return pickle.dumps((reply, {path: _stamp(path) for path in Parcel((task, pickle.loads(reply))).paths}))


def refuse_other_files(
    ours: set[Path], theirs: Mapping[Path, Stamp], hash_there: Callable[[Path], str | None], worker: str
) -> None:
    """A file that is not the very same must at least have the same content."""
    for path in sorted(ours | theirs.keys()):
        here, there = _stamp(path), theirs.get(path)
        if here == there:
            continue
        if here is None or there is None:
            place = "on this machine" if here is None else f"on the worker {worker}"
            raise InputError(f"{path}: not found {place}; it must be on a shared disk, at the same path everywhere")
        if hash_there(path) != hash_here(path):
            raise InputError(f"{path}: the worker {worker} has other content at this path; put it on a shared disk")


def hash_here(path: Path) -> str | None:
    return _hash(path, _stamp(path))


@cache
def _hash(path: Path, stamp: Stamp) -> str | None:
    return hash_file(path)


def _stamp(path: Path) -> Stamp:
    with suppress(OSError):
        stat = path.stat()
        return () if path.is_dir() else (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return None
