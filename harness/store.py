"""The answer store: SQLite in the user's cache folder. Only the driver of a run writes to it."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from avconflict.harness.devices import core_count
from avconflict.harness.errors import InputError

VERSION = 1
STORE_FILE = "store.sqlite"
# A file changed twice within one tick of the file system's clock keeps its times.
SETTLED_SECONDS = 2
_CREATE = "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT, written INTEGER) WITHOUT ROWID"


def cache_folder(given: Path | None) -> Path:
    return given or user_cache_path("avconflict")


class Store:
    """JSON values by key. Answers, file digests and media checks differ only in what their keys cover."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder = folder
        self._database = database

    def get(self, keys: Iterable[str]) -> dict[str, Any]:
        query = "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?))"
        return {key: json.loads(value) for key, value in self._database.execute(query, [json.dumps(list(keys))])}

    def put(self, values: Mapping[str, object]) -> None:
        """All or nothing, and on disk when it returns."""
        rows = [(key, json.dumps(value), int(time.time())) for key, value in values.items()]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)

    def file_digests(self, paths: Iterable[Path]) -> dict[Path, str]:
        """Content hashes, reading only files that changed. Files that cannot be read are left out."""
        keys, settled = {}, set()
        for path in paths:
            if path.is_file():
                stat = path.stat()
                keys[path] = (
                    f"file:{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{str(path.absolute())!a}"
                )
                if time.time() - stat.st_ctime > SETTLED_SECONDS:
                    settled.add(path)
        known = self.get(keys.values())
        changed = [path for path, key in keys.items() if key not in known]
        with ThreadPoolExecutor(core_count()) as threads:
            fresh = dict(zip(changed, threads.map(_hash_file, changed), strict=True))
        self.put({keys[path]: value for path, value in fresh.items() if value and path in settled})
        return {path: value for path, key in keys.items() if (value := known.get(key) or fresh[path])}


def _hash_file(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    path = folder / STORE_FILE
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot hold the store: {error.strerror}") from None
    try:
        # The default journal, because WAL does not work on the network disks that clusters keep homes on.
        with closing(sqlite3.connect(path, timeout=60)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise InputError(f"{path}: written by a newer avconflict (version {version}); upgrade avconflict")
            if version == 0:
                database.execute(_CREATE)
                database.execute(f"PRAGMA user_version = {VERSION}")
            yield Store(folder, database)
    except sqlite3.OperationalError as error:
        raise InputError(f"{path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: {error}; move it away to start a new store") from None
