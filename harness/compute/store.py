"""The answer store: SQLite in the user's cache folder. Only the driver of a run writes to it."""

import json
import math
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from ..base.errors import InputError
from ..base.files import hash_file
from .devices import core_count

VERSION = 1
STORE_FILE = "store.sqlite"
# A file changed twice within one tick of the file system's clock keeps its times.
SETTLED_SECONDS = 2
# A read is noted only if the last note is older than this, so that most warm runs write nothing.
USE_NOTED_EVERY_SECONDS = 3600
WAIT_SECONDS = 60
# `written` is moved on when an entry is read.
_ENTRIES = "TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT, written INTEGER) WITHOUT ROWID"
# A table apart, so that releases that know nothing of it can go on sharing the store.
_CHECKSUMS = "TABLE IF NOT EXISTS checksums (key TEXT PRIMARY KEY, checksum INTEGER) WITHOUT ROWID"
_AMONG = "key IN (SELECT value FROM json_each(?))"
_DAMAGED = "move it away to start a new store"


def cache_folder(given: Path | None) -> Path:
    return given or user_cache_path("avconflict")


class Stamp(NamedTuple):
    """Changes when a file does, once it is settled."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    path: str

    @property
    def is_settled(self) -> bool:
        return time.time() - self.changed_ns / 1e9 > SETTLED_SECONDS


def stamp(path: Path) -> Stamp | None:
    """None if it is not a file."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on a long name)
        return None
    stat = path.stat()
    return Stamp(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, ascii(str(path.absolute())))


class Store:
    """JSON values by key. Answers, file digests and media checks differ only in what their keys cover."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder = folder
        self._database = database

    def get(self, keys: Iterable[str]) -> dict[str, Any]:
        """A damaged entry counts as missing, so it is made again."""
        wanted, now = set(keys), int(time.time())
        rows = self._database.execute(
            "SELECT key, CAST(value AS BLOB), CAST(checksum AS INTEGER), written < ? "
            f"FROM entries LEFT JOIN checksums USING (key) WHERE {_AMONG}",
            [now - USE_NOTED_EVERY_SECONDS, json.dumps(list(wanted))],
        )
        found, unnoted = {}, []
        for key, value, checksum, is_unnoted in rows:
            # On a damaged page, SQLite may return a row that was not asked for.
            if key in wanted and value and checksum in (None, _checksum(key, value)):
                with suppress(ValueError):
                    found[key] = json.loads(value.decode())
                if is_unnoted:
                    unnoted.append(key)
        if unnoted:
            with _if_writable(), self._database:
                self._database.execute(f"UPDATE entries SET written = ? WHERE {_AMONG}", [now, json.dumps(unnoted)])
        return found

    def put(self, values: Mapping[str, object]) -> None:
        """All or nothing, and on disk when it returns."""
        rows = [(key, json.dumps(value), int(time.time())) for key, value in values.items()]
        checksums = [(key, _checksum(key, text.encode())) for key, text, _ in rows]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
            self._database.executemany("INSERT OR REPLACE INTO checksums VALUES (?, ?)", checksums)

    def lock(self, key: str) -> Path:
        return self.folder / "locks" / key[:32]

    def file_digests(self, paths: Iterable[Path], max_bytes: float = math.inf) -> dict[Path, str]:
        """Content hashes, reading only files that changed. Files that cannot be read, or are larger, are left out."""
        keys, settled = {}, set()
        for path in paths:
            if (own := stamp(path)) and own.size <= max_bytes:
                keys[path] = ":".join(["file", *map(str, own)])
                if own.is_settled:
                    settled.add(path)
        known = self.get(keys.values())
        fresh = _hashed([path for path, key in keys.items() if key not in known])
        with _if_writable():
            self.put({keys[path]: value for path, value in fresh.items() if value and path in settled})
        return {path: value for path, key in keys.items() if (value := known.get(key) or fresh[path])}


def _hashed(paths: Sequence[Path]) -> dict[Path, str | None]:
    if not paths:
        return {}
    # Unlike an executor, this pool does not wait for a 16 GB file's hash after Ctrl-C.
    with ThreadPool(min(core_count(), len(paths))) as threads:
        return dict(zip(paths, threads.map(hash_file, paths, chunksize=1), strict=True))


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(key.encode() + value)


def _if_writable() -> suppress:
    """For writes that a run can do without, so that a read-only store or a full disk still gives its answers."""
    return suppress(sqlite3.OperationalError)


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot hold the store: {error.strerror}") from None
    with open_database(folder / STORE_FILE) as database:
        if database.execute("PRAGMA user_version").fetchone() == (0,):
            database.execute(f"CREATE {_ENTRIES}")
            database.execute(f"PRAGMA user_version = {VERSION}")
        try:
            database.execute(f"CREATE {_CHECKSUMS}")
        except sqlite3.OperationalError:  # an earlier release's store that cannot be written
            database.execute("PRAGMA temp_store = MEMORY")
            database.execute(f"CREATE TEMP {_CHECKSUMS}")
        yield Store(folder, database)


def table_names(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


@contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """A store's file, or an empty one. SQLite's errors inside the block become an InputError."""
    try:
        # The default journal, because WAL does not work on the network disks that clusters keep homes on.
        with closing(sqlite3.connect(path, timeout=WAIT_SECONDS)) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            _refuse_unless_ours(path, database)
            yield database
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: {error}; {_advice(error)}") from None


def _refuse_unless_ours(path: Path, database: sqlite3.Connection) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise InputError(f"{path}: written by a newer avconflict (version {version}); upgrade avconflict")
    try:
        is_new = not table_names(database)
        columns = [name for (name,) in database.execute("SELECT name FROM pragma_table_info('entries')")]
    except UnicodeDecodeError:  # SQLite's message quotes the damaged schema
        is_new, columns = False, []
    if not is_new and columns != ["key", "value", "written"]:
        raise InputError(f"{path}: damaged, or not an avconflict store; {_DAMAGED}")


def _advice(error: sqlite3.DatabaseError) -> str:
    """By the primary result code, which is the low byte."""
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            return "the disk may be full or over its quota. What was stored before is kept"
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
            return "choose a cache folder that you can write to"
        case sqlite3.SQLITE_BUSY:
            return f"another process has held it for {WAIT_SECONDS} s"
        case _:
            return _DAMAGED
