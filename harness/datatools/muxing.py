"""Puts new sound under a picture whose packets are copied unchanged."""

import heapq
from collections.abc import Iterator
from itertools import dropwhile

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from numpy.typing import NDArray


def mux_with_sound(
    output: OutputContainer,
    picture: av.VideoStream,
    samples: NDArray[np.float32],
    sample_rate: int,
    bit_rate: int,
    first_pts: int = 0,
) -> None:
    """The sound, as mono AAC, starts with the frame at `first_pts`. The same input gives the same packets."""
    video = output.add_stream_from_template(picture, opaque=True)
    options = {"b": str(bit_rate), "aac_coder": "fast", "threads": "1"}
    audio = output.add_stream("aac", rate=sample_rate, layout="mono", options=options)
    frame = av.AudioFrame.from_ndarray(samples[np.newaxis], format="fltp", layout="mono")
    frame.sample_rate = sample_rate
    frame.pts = 0
    output.start_encoding()
    sound = [*audio.encode(frame), *audio.encode(None)]
    for packet in heapq.merge(_copied(picture, video, first_pts), sound, key=_decoding_time):
        output.mux(packet)


def _copied(source: av.VideoStream, target: av.VideoStream, first_pts: int) -> Iterator[av.Packet]:
    assert isinstance(source.container, InputContainer)
    for packet in dropwhile(lambda packet: not packet.is_keyframe, source.container.demux(source)):
        if packet.size:
            packet.pts, packet.dts = (None if tick is None else tick - first_pts for tick in (packet.pts, packet.dts))
            packet.stream = target
            yield packet


def _decoding_time(packet: av.Packet) -> float:
    return float((packet.dts or 0) * packet.time_base)
