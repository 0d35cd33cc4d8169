"""Input past the stated limits is refused by a process that has too little memory to take it in."""

import json
import os
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from support.capped import capped
from support.made_up import write_json
from support.suite import command, suite

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import parse_json, read_text
from avconflict.harness.compute.store import open_store

MIB = 2**20
# RLIMIT_DATA counts what a process allocates, and not the libraries that it maps.
SMALL, ROOM_FOR_THE_LIMIT = 400 * MIB, 1000 * MIB


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def assert_refused(finished, status, cause):
    assert finished.status == status and cause in finished.output, finished.output
    assert "Traceback" not in finished.output


def test_a_file_that_is_too_large_is_not_read(tmp_path):
    sparse(tmp_path / "big.json", 512 * MIB + 1)
    finished = suite(tmp_path, "--av-model=always-yes", "--av-data=big.json", **capped(tmp_path, DATA=SMALL))
    assert_refused(finished, 4, "big.json: larger than the limit of 512 MiB")


def test_an_endless_device_is_read_only_up_to_the_limit(tmp_path):
    finished = suite(tmp_path, "--av-model=predictions:/dev/zero", **capped(tmp_path, DATA=ROOM_FOR_THE_LIMIT))
    assert_refused(finished, 4, "/dev/zero: larger than the limit of 512 MiB")


def test_an_endless_pipe_is_read_only_up_to_the_limit(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen(["sh", "-c", "exec yes > pipe"], cwd=tmp_path) as writer:
        finished = command(tmp_path, "diff", "pipe", "pipe", **capped(tmp_path, DATA=ROOM_FOR_THE_LIMIT))
        writer.kill()
    assert_refused(finished, 2, "pipe: larger than the limit of 512 MiB")


def test_a_pipe_within_the_limit_is_read_whole(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen(["sh", "-c", "yes | head -n 2000000 > pipe"], cwd=tmp_path):
        assert read_text(tmp_path / "pipe") == "y\n" * 2_000_000


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_json_may_be_nested_100_levels_deep(tmp_path, opening, closing):
    def nested(levels):
        return opening * levels + json.dumps("[{" * 200) + closing * levels

    assert parse_json(nested(100), tmp_path) == json.loads(nested(100))
    for levels in (101, 100_000):
        with pytest.raises(InputError, match="the limit is 100 levels"):
            parse_json(nested(levels), tmp_path)


def test_a_file_of_brackets_is_refused(tmp_path):
    (tmp_path / "deep.json").write_text("[" * 20 * MIB)
    finished = command(tmp_path, "diff", "deep.json", "deep.json", **capped(tmp_path, DATA=SMALL))
    assert_refused(finished, 2, "deep.json: the JSON is nested too deeply")


def test_a_file_that_is_too_large_is_not_hashed(tmp_path):
    fits, large = sparse(tmp_path / "fits", 10), sparse(tmp_path / "large", 11)
    with open_store(tmp_path) as store:
        assert list(store.file_digests([fits, large], max_bytes=10)) == [fits]


def write_black_clip(path, width, height, frames, rate):
    with av.open(path, "w") as container:
        stream = container.add_stream("png", rate=rate, width=width, height=height, pix_fmt="gray")
        for _ in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((height, width), np.uint8), "gray")))
        container.mux(stream.encode())


def test_clips_that_are_too_long_too_sharp_or_no_files_are_listed(tiny_mini, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    write_black_clip(videos / "long.mov", 16, 16, 73, Fraction(1, 100))
    write_black_clip(videos / "sharp.mov", 8192, 4322, 1, 1)
    sparse(videos / "large.mp4", 2**40)
    os.mkfifo(videos / "pipe.mp4")
    (videos / "endless.mp4").symlink_to("/dev/zero")
    write_json(tmp_path / "q.json", [{"video_id": v.name, "text": "Dog?", "label": "No"} for v in videos.iterdir()])
    finished = suite(tmp_path, f"--av-model={tiny_mini}", "--av-data=q.json", **capped(tmp_path, DATA=SMALL, CPU=30))
    assert_refused(finished, 4, "5 of 5 clips cannot be used")
    causes = ["limit of 7,200 s", "8192x4322 is past the limit", "limit of 32 GiB", "pipe.mp4: not a regular file"]
    assert all(cause in finished.output for cause in causes), finished.output
