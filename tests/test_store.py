import hashlib
import sqlite3
from contextlib import closing

import pytest

from avconflict.harness import store as store_module
from avconflict.harness.errors import InputError
from avconflict.harness.files import replacing
from avconflict.harness.store import open_store


def test_an_unchanged_file_is_not_read_again(tmp_path, monkeypatch):
    path = tmp_path / "weights"
    path.write_bytes(b"abc")
    monkeypatch.setattr(store_module, "SETTLED_SECONDS", 0)
    with open_store(tmp_path) as store:
        assert store.file_digests([path, tmp_path / "absent"]) == {path: hashlib.sha256(b"abc").hexdigest()}
    monkeypatch.setattr(store_module, "_hash_file", pytest.fail)
    with open_store(tmp_path) as store:
        assert store.file_digests([path]) == {path: hashlib.sha256(b"abc").hexdigest()}


def test_a_damaged_store_is_named_and_left_alone(tmp_path):
    (tmp_path / "store.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match=r"store\.sqlite.*move it away"), open_store(tmp_path):
        pass
    assert (tmp_path / "store.sqlite").read_bytes() == b"not a database" * 100


def test_a_newer_store_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer avconflict"), open_store(tmp_path):
        pass


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    path = tmp_path / "baseline.json"
    path.write_text("old")
    with pytest.raises(InputError, match=r"baseline\.json: could not be written"), replacing(path) as scratch:
        scratch.write_text("ne")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("baseline.json", "old")]
