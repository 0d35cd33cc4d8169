"""Tells a container that lost a stretch from one whose picture stands still, or whose sound pauses."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

# Encoder padding and rounding move the ends of a track by less than this.
SLACK_SECONDS = 0.25
MATROSKA = "matroska,webm"
# These formats store packets back to back, and their demuxers step over damage without a word.
DENSE_FORMATS = {MATROSKA, "flv"}
MAX_FRAMING_BYTES = 256
SEGMENT_ID = bytes.fromhex("18538067")


class LossScan:
    """Takes the packets of all streams, in the file's order."""

    def __init__(self, path: Path, container: InputContainer) -> None:
        self.shortened = _is_shorter_than_stated(path, container)
        self._container = container
        self._dense = container.format.name in DENSE_FORMATS
        self._read_to: int | None = None
        self._skips: list[float] = []

    def add(self, packet: av.Packet) -> None:
        if not self._dense or packet.pos is None or packet.pts is None:
            return
        start = max(packet.pos, self._read_to or 0)  # Laced packets share a position.
        if self._read_to is not None and start - self._read_to > MAX_FRAMING_BYTES:
            self._skips.append(float(packet.pts * packet.time_base))
        self._read_to = start + packet.size + sum(data.data_size for data in packet.iter_sidedata())

    def lost(self, picture: Sequence[float], sound: Sequence[float]) -> tuple[float, float] | None:
        """From when to when, given the times of both tracks' packets."""
        stills, pauses = _holes(picture), _holes(sound)
        skips = np.sort(self._skips)
        for start, end in stills + pauses:
            first, last = np.searchsorted(skips, (start - SLACK_SECONDS, end + SLACK_SECONDS))
            if self.shortened or first < last:
                return start, end
        # A recording loses both tracks for the same stretch only by accident.
        for (start, end), (next_start, next_end) in pairwise(sorted(stills + pauses)):
            if min(end, next_end) - next_start > max(2 * SLACK_SECONDS, (max(end, next_end) - start) * 0.6):
                return start, end
        begins = min([*picture[:1], *sound[:1]], default=0)
        if self._container.format.name == MATROSKA and begins > 2 * SLACK_SECONDS:
            self._container.seek(0)  # Only a seek reads the index.
            for stream in self._container.streams:
                for entry in stream.index_entries[:1]:
                    listed = float(entry.timestamp * (stream.time_base or 0))
                    if stream.type in ("video", "audio") and listed < begins - SLACK_SECONDS:
                        return listed, begins
        return None


def _is_shorter_than_stated(path: Path, container: InputContainer) -> bool:
    """Both formats give their size at the start. All ones means that it was not known."""
    with path.open("rb") as file:
        head = file.read(256)
    if container.format.name == "avi":
        return path.stat().st_size < int.from_bytes(head[4:8], "little") < 2**32 - 1
    segment = head.partition(SEGMENT_ID)[2] if container.format.name == MATROSKA else b""
    width = 9 - int.from_bytes(segment[:1]).bit_length()
    unknown = 2 ** (7 * width) - 1
    return path.stat().st_size < int.from_bytes(segment[:width]) & unknown < unknown


def _holes(times: Sequence[float]) -> list[tuple[float, float]]:
    if len(times) < 3:
        return []
    steps = np.diff(times)
    longer = np.flatnonzero(steps > np.median(steps) + SLACK_SECONDS).tolist()
    return [(times[index], times[index + 1]) for index in longer]
