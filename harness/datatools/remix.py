"""Writes one clip's picture with the sound of another, having first made sure that the picture survives copying."""

import errno
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from ..base.errors import InputError
from ..compute.replicas import scratch_folder
from ..media.clip import SAMPLE_RATE, Clip, even_picks
from ..media.clip_files import ClipFiles
from ..media.container import MediaError, open_media, video_stream
from ..media.decode import read_sound
from ..media.inspection import SLACK_SECONDS, VideoTrack, probe
from ..media.sound import first_audible
from .contents import Contents, decode_whole
from .muxing import mux_with_sound

BIT_RATE = 64_000
FORMATS = {".mp4": "mp4", ".mkv": "matroska"}
COMPARED_FRAMES = 8
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Material:
    """A clip that can be remixed. Times are in samples, from its first frame."""

    path: Path
    contents: Contents
    suffix: str
    """Of the first format that can hold its picture."""
    first_pts: int
    picture_length: int
    sound_start: int
    audible_from: int
    length: int
    """For how long it has both picture and sound."""


@dataclass(frozen=True)
class Remix:
    target: Path
    picture: Material
    sound: Material
    length: int

    def files(self) -> ClipFiles:
        return ClipFiles(self.picture.path, self.sound.path)

    def __str__(self) -> str:
        return f"{self.picture.path} with {self.sound.path}"


def prepare(path: Path) -> Material:
    info = probe(path)
    contents, samples = decode_whole(path, info)
    if lack := contents.lack():
        raise MediaError(f"{path}: {lack}")
    assert info.video and info.audio
    start, picture_length = (round(seconds * SAMPLE_RATE) for seconds in (info.audio.starts_at, info.video.seconds))
    shown = _from_first_frame(samples, start, picture_length)
    audible_from = first_audible(shown)
    if audible_from is None:
        raise MediaError(f"{path}: silent while the picture lasts")
    first_pts = info.video.pts[0] if info.video.pts else _earliest_pts(path)
    for suffix in FORMATS:
        if _survives_copying(path, info.video, first_pts, suffix):
            return Material(path, contents, suffix, first_pts, picture_length, start, audible_from, len(shown))
    raise MediaError(f"{path}: its picture cannot be copied unchanged; convert it to H.264 in MP4")


def write_remix(remix: Remix) -> None:
    audio = probe(remix.sound.path).audio
    assert audio
    samples = _from_first_frame(read_sound(remix.sound.path, audio), remix.sound.sound_start, remix.length)
    _write(remix.target, remix.picture.path, remix.picture.first_pts, samples)


def _earliest_pts(path: Path) -> int:
    with open_media(path) as container:
        stream = video_stream(container)
        assert stream is not None
        packets = container.demux(stream)
        return min((packet.pts for packet in packets if packet.pts is not None and not packet.is_discard), default=0)


def _from_first_frame(samples: NDArray[np.int16], start: int, length: int) -> NDArray[np.int16]:
    """Keeps a sound that starts early or late in step with its own picture."""
    return np.concatenate([np.zeros(min(max(start, 0), length), np.int16), samples[max(-start, 0) :]])[:length]


def _write(target: Path, picture: Path, first_pts: int, samples: NDArray[np.int16]) -> None:
    with open_media(picture) as source:
        stream = video_stream(source)
        assert stream is not None
        try:
            # Without `bitexact`, Matroska files get random ids.
            options = {"fflags": "+bitexact"}
            with av.open(f"file:{target}", "w", FORMATS[target.suffix], container_options=options) as output:
                mux_with_sound(output, stream, np.float32(2**-15) * samples, SAMPLE_RATE, BIT_RATE, first_pts)
        except (av.FFmpegError, OSError, ValueError) as error:
            if isinstance(error, av.FFmpegError | OSError) and error.errno in NO_ROOM:
                raise InputError(f"{target}: could not be written: {error.strerror}") from None
            raise MediaError(f"{picture}: its copy could not be written ({error})") from error


def _survives_copying(path: Path, track: VideoTrack, first_pts: int, suffix: str) -> bool:
    with scratch_folder() as folder:
        trial = folder / f"trial{suffix}"
        try:
            _write(trial, path, first_pts, np.zeros(SAMPLE_RATE // 10, np.int16))
            copy = probe(trial).video
            if not copy or copy.frames != track.frames or abs(copy.seconds - track.seconds) > SLACK_SECONDS:
                return False
            # Containers frame the same packets differently, so unequal fingerprints settle nothing.
            picks = even_picks(track.frames, COMPARED_FRAMES)
            return copy.fingerprint == track.fingerprint or np.array_equal(
                Clip(trial).frames(picks), Clip(path).frames(picks)
            )
        except MediaError:
            return False
