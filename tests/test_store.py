import hashlib
import os
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from random import Random

import pytest

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.writing import check_writable, replacing, write_text
from avconflict.harness.compute import store as store_module
from avconflict.harness.compute.cache import holdings
from avconflict.harness.compute.store import open_store


def test_an_unchanged_file_is_not_read_again(tmp_path, monkeypatch):
    path = tmp_path / "weights"
    path.write_bytes(b"abc")
    monkeypatch.setattr(store_module, "SETTLED_SECONDS", 0)
    with open_store(tmp_path) as store:
        assert store.file_digests([path, tmp_path / "absent"]) == {path: hashlib.sha256(b"abc").hexdigest()}
    monkeypatch.setattr(store_module, "hash_file", pytest.fail)
    monkeypatch.setattr(store_module, "ThreadPool", pytest.fail)  # Files are looked at again after every job.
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


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_write_goes_through_a_link_and_keeps_the_mode(tmp_path, mode):
    (tmp_path / "file").touch()
    (tmp_path / "file").chmod(mode)
    (tmp_path / "link").symlink_to("file")
    with replacing(tmp_path / "link") as scratch:
        scratch.write_text("new")
        assert not scratch.stat().st_mode & 0o077
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_text() == "new"
    assert (tmp_path / "file").stat().st_mode & 0o777 == mode


@pytest.mark.parametrize(("target", "cause"), [("../outside", "out of its folder"), ("link", "symbolic links")])
def test_a_link_that_leads_out_of_its_folder_or_nowhere_is_refused(tmp_path, target, cause):
    (tmp_path / "outside").write_text("old")
    link = tmp_path / "baselines" / "link"
    link.parent.mkdir()
    link.symlink_to(target)
    for attempt in (check_writable, lambda path: write_text(path, "new")):
        with pytest.raises(InputError, match=cause):
            attempt(link)
    assert link.is_symlink() and (tmp_path / "outside").read_text() == "old"


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for attempt in (check_writable, lambda path: write_text(path, "results")):
        with pytest.raises(InputError, match="a pipe or a device"):
            attempt(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


ANSWERS = {f"answer:{n:03}": {"text": "Yes" if n % 3 else "No", "tokens": [n, 2]} for n in range(200)}


@pytest.fixture
def filled(tmp_path):
    with open_store(tmp_path) as store:
        store.put(ANSWERS)
    return tmp_path / "store.sqlite"


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


@pytest.mark.parametrize(
    "value",
    [
        "substr(value, 1, 9)",
        "replace(value, 'Yes', 'No')",
        "replace(value, 'text', 'tent')",
        "(SELECT value FROM entries WHERE key = 'answer:000')",
        "CAST(x'22ff22' AS TEXT)",
        "NULL",
        "7",
    ],
)
def test_a_cut_or_altered_entry_is_missing_until_it_is_made_again(filled, value):
    execute(filled, f"UPDATE entries SET value = {value} WHERE key = 'answer:001'")
    with open_store(filled.parent) as store:
        assert store.get(ANSWERS) == {key: answer for key, answer in ANSWERS.items() if key != "answer:001"}
        store.put({"answer:001": ANSWERS["answer:001"]})
        assert store.get(ANSWERS) == ANSWERS


def test_damage_anywhere_gives_an_error_or_fewer_answers_but_never_a_wrong_one(filled):
    whole, random, outcomes = filled.read_bytes(), Random(0), Counter()
    schema_and_spread = [*range(100), *range(3800, 4096, 2), *random.sample(range(len(whole)), 300)]
    copies = [whole[:at] + bytes([whole[at] ^ random.randrange(1, 256)]) + whole[at + 1 :] for at in schema_and_spread]
    copies += [whole[:at] for at in range(1, len(whole), 1000)]
    for fill in (bytes, random.randbytes):
        copies += [whole[:at] + fill(4096) + whole[at + 4096 :] for at in range(0, len(whole), 4096)]
    for damaged in copies:
        filled.write_bytes(damaged)
        with suppress(InputError):
            holdings(filled.parent)
        try:
            with open_store(filled.parent) as store:
                found = store.get(ANSWERS)
        except InputError as error:
            assert str(filled) in str(error)
            outcomes["refused"] += 1
        else:
            assert found.items() <= ANSWERS.items()
            outcomes["whole" if found == ANSWERS else "fewer"] += 1
    assert outcomes.keys() == {"refused", "fewer", "whole"}


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_read_only_store_gives_its_answers(filled, monkeypatch, has_checksums):
    monkeypatch.setattr(store_module, "SETTLED_SECONDS", 0)
    execute(filled, "UPDATE entries SET written = 0")
    if not has_checksums:
        execute(filled, "DROP TABLE checksums")
    # SQLite only reads a file whose write version is above 2. Unlike permissions, that holds for root too.
    read_only = filled.read_bytes()[:18] + b"\x03" + filled.read_bytes()[19:]
    filled.write_bytes(read_only)
    with open_store(filled.parent) as store:
        assert store.get(ANSWERS) == ANSWERS
        assert store.file_digests([filled]) == {filled: hashlib.sha256(read_only).hexdigest()}
    with pytest.raises(InputError, match="folder that you can write to"), open_store(filled.parent) as store:
        store.put({"answer:new": {}})
    assert filled.read_bytes() == read_only


def test_the_first_release_can_still_write_to_the_store(filled):
    execute(filled, "INSERT OR REPLACE INTO entries VALUES ('answer:old', '\"Yes\"', 0)")
    with closing(sqlite3.connect(filled)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
    with open_store(filled.parent) as store:
        assert store.get(["answer:old"]) == {"answer:old": "Yes"}
