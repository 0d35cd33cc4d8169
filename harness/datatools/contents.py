"""Decodes the whole of a media file, and says what it holds."""

import hashlib
from dataclasses import dataclass
from itertools import chain, dropwhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..media.container import MediaError, filled, intact, open_media, video_stream
from ..media.decode import read_sound
from ..media.inspection import MediaInfo, VideoTrack, probe
from ..media.sound import first_audible


@dataclass(frozen=True)
class Contents:
    picture: str | None
    """A fingerprint, like `sound`. None if there is no such track."""
    sound: str | None
    silent: bool
    notes: tuple[str, ...]

    def lack(self, *, picture: bool = True, sound: bool = True) -> str | None:
        """Why the file cannot give the senses that are wanted of it."""
        if picture and not self.picture:
            return "no video track"
        if sound and not self.sound:
            return "no audio track"
        return "silent" if sound and self.silent else None


def examine(path: Path) -> Contents:
    return decode_whole(path, probe(path))[0]


def decode_whole(path: Path, info: MediaInfo) -> tuple[Contents, NDArray[np.int16]]:
    """With the sound's samples. Raises MediaError at damage anywhere that a decoder notices."""
    if info.video:
        _decode_every_frame(path, info.video)
    samples = read_sound(path, info.audio) if info.audio else np.zeros(0, np.int16)
    picture = info.video.fingerprint if info.video else None
    sound = hashlib.sha256(samples.tobytes()).hexdigest() if info.audio else None
    return Contents(picture, sound, first_audible(samples) is None, info.notes), samples


def _decode_every_frame(path: Path, track: VideoTrack) -> None:
    with open_media(path) as container:
        stream = video_stream(container)
        assert stream is not None
        packets = dropwhile(lambda packet: not packet.is_keyframe, filled(container.demux(stream)))
        decoded = sum(1 for _ in intact(path, chain.from_iterable(map(stream.decode, chain(packets, [None])))))
    if decoded < track.frames:
        raise MediaError(f"{path}: damaged ({decoded} of {track.frames} frames can be decoded)")
