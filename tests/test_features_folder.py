"""The folder of features: its checksums, its size, and a disk that fails."""

import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.cache import open_features
from avconflict.harness.compute.features_folder import FeaturesFolder

MAKER = "0123456789abcdef"
CONTENT = bytes(range(1, 195)) * 5 + b"\n"
ENTRY = 1002  # With its first line.


def files(folder):
    return sorted(folder.glob("features/*/*"))


def size(folder):
    return sum(path.stat().st_size for path in files(folder))


def scan(folder, keys, cap):
    """A run over those keys. Gives the ones that it found."""
    features, found = FeaturesFolder(str(folder), cap), []
    for key in keys:
        if features.get(MAKER, key) == CONTENT:
            found.append(key)
        else:
            features.put(MAKER, key, CONTENT)
    return "".join(found)


def age(folder, days):
    for path in files(folder):
        os.utime(path, (path.stat().st_mtime - days * 86_400,) * 2)


@given(st.integers(0, ENTRY - 1), st.integers(0, 255))
def test_a_changed_or_cut_entry_is_never_used(tmp_path_factory, place, flipped):
    folder = tmp_path_factory.mktemp("cache")
    assert [scan(folder, "a", 10**6) for _ in range(2)] == ["", "a"]
    (path,) = files(folder)
    content = bytearray(path.read_bytes())
    content[place] ^= flipped
    path.write_bytes(content if flipped else content[:place])
    assert [scan(folder, "a", 10**6) for _ in range(2)] == ["", "a"]


def test_an_entry_under_anothers_name_is_not_used(tmp_path):
    scan(tmp_path, "ab", 10**6)
    shutil.copy(*files(tmp_path))
    assert len(scan(tmp_path, "ab", 10**6)) == 1


@pytest.mark.parametrize("days_between", [0, 30])
def test_a_data_set_that_does_not_fit_keeps_finding_the_part_that_does(tmp_path, days_between):
    scan(tmp_path, "abcdefgh", 5 * ENTRY)
    for _ in range(3):
        age(tmp_path, days_between)
        assert scan(tmp_path, "abcdefgh", 5 * ENTRY) == "abcde" and size(tmp_path) == 5 * ENTRY


def test_what_has_long_been_unused_gives_way_and_a_lower_cap_is_kept(tmp_path):
    scan(tmp_path, "abcde", 5 * ENTRY)
    age(tmp_path, 2)
    scan(tmp_path, "avwxyz", 5 * ENTRY)
    assert scan(tmp_path, "abcdevwxy", 5 * ENTRY) == "avwxy"
    scan(tmp_path, "q", 2 * ENTRY)
    assert size(tmp_path) == 2 * ENTRY


def test_writers_side_by_side_stay_within_the_cap(tmp_path):
    features = FeaturesFolder(str(tmp_path), 20 * ENTRY)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda key: features.put(MAKER, str(key), CONTENT), range(200)))
    assert sum(features.get(MAKER, str(key)) == CONTENT for key in range(200)) == len(files(tmp_path)) == 20


def test_an_entry_that_is_finished_while_another_writer_lists_the_files_is_counted(tmp_path, monkeypatch):
    features, reserve, lstat = FeaturesFolder(str(tmp_path), ENTRY), FeaturesFolder._reserve, Path.lstat
    reserved, listed = threading.Event(), threading.Event()

    def reserve_and_pause(*arguments):
        has_room = reserve(*arguments)
        reserved.set()
        assert listed.wait(30)
        return has_room

    def lstat_once_the_first_is_done(path):
        if path.suffix == ".tmp":
            listed.set()
            wait([first], 0.2)
        return lstat(path)

    monkeypatch.setattr(FeaturesFolder, "_reserve", reserve_and_pause)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(features.put, MAKER, "a", CONTENT)
        assert reserved.wait(30)
        monkeypatch.setattr(Path, "lstat", lstat_once_the_first_is_done)
        features.put(MAKER, "b", CONTENT)
    assert size(tmp_path) == ENTRY and features.get(MAKER, "a") == CONTENT


def test_half_of_a_small_disk_stays_free(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=6 * ENTRY - size(tmp_path)))
    scan(tmp_path, "abcdefgh", 10**9)
    assert size(tmp_path) == 3 * ENTRY


@pytest.mark.parametrize(("fault", "left"), [(errno.EDQUOT, 2), (errno.ENOSPC, 2), (errno.EROFS, 4)])
def test_a_failed_write_leaves_nothing_and_a_quota_gets_room_back(tmp_path, monkeypatch, fault, left):
    def fail(*_):
        raise OSError(fault, os.strerror(fault))

    scan(tmp_path, "abcd", 10**6)
    monkeypatch.setattr(Path, "replace", fail)
    scan(tmp_path, "wxyz", 10**6)
    assert len(files(tmp_path)) == left


def test_a_worker_without_the_cache_folder_makes_none(tmp_path):
    assert scan(tmp_path / "absent", "aa", 10**6) == "" and not list(tmp_path.iterdir())


def test_the_cap_is_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("AVCONFLICT_FEATURES_SIZE", "2G")
    assert open_features(tmp_path).max_size == 2 * 2**30
    monkeypatch.setenv("AVCONFLICT_FEATURES_SIZE", "0")
    assert open_features(tmp_path) is None
    monkeypatch.setenv("AVCONFLICT_FEATURES_SIZE", "big")
    with pytest.raises(InputError, match="AVCONFLICT_FEATURES_SIZE: a size is"):
        open_features(tmp_path)
