"""Seeded clips that cost about as much to decode as filmed ones. From 10 s up, no two are the same."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from PIL import Image

from avconflict.harness.compute.devices import core_count

PIECE_SECONDS, RATE = 5, 30
SAMPLE_RATE, AAC_FRAME = 44_100, 1024


def write_seeded_clips(
    folder: Path, seconds: Sequence[int], size: tuple[int, int] = (854, 480), *, unrelated: bool = False
) -> None:
    """Each is another pair of pieces, copied end to end for its length, so that thousands take seconds to make.

    `data swap` parts clips that share a piece of sound. Each of the `unrelated` has one piece of its own.
    """
    folder.mkdir(parents=True)
    side = len(seconds) if unrelated else math.ceil(math.sqrt(len(seconds)))
    with ThreadPoolExecutor(core_count()) as threads:
        pieces = list(threads.map(partial(_piece, *size), range(side)))
    for number, length in enumerate(seconds):
        own = [pieces[index] for index in ([number] if unrelated else divmod(number, side))]
        _join(folder / f"{number:05}.mp4", islice(cycle(own), length // PIECE_SECONDS))


def _piece(width: int, height: int, seed: int) -> bytes:
    """A pan over blotches of several sizes, under a chord with noise."""
    random, frames = np.random.default_rng(seed), PIECE_SECONDS * RATE
    size = width + 2 * frames, height + frames
    layers = [Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize(size) for side in (3, 20, 200)]
    scene = np.average(layers, axis=0, weights=[3, 2, 1]).astype(np.uint8)
    times = np.arange(PIECE_SECONDS * SAMPLE_RATE // AAC_FRAME * AAC_FRAME) / SAMPLE_RATE
    chord = np.sin(2 * np.pi * random.uniform(100, 4000, (3, 1)) * times).sum(0)
    samples = ((chord + random.normal(0, 0.3, (2, len(times)))) / 5).astype(np.float32)
    with av.open(buffer := BytesIO(), "w", "mp4") as output:
        settings = {"preset": "veryfast", "threads": "1", "x264-params": "stitchable=1"}
        video = output.add_stream("libx264", RATE, settings, width=width, height=height)
        audio = output.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="stereo")
        for index in range(frames):
            view = scene[index : index + height, 2 * index : 2 * index + width]
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(view), "rgb24")))
        sound = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
        sound.sample_rate = SAMPLE_RATE
        output.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])
    return buffer.getvalue()


def _join(path: Path, pieces: Iterable[bytes]) -> None:
    with av.open(path, "w") as output:
        for index, piece in enumerate(pieces):
            with av.open(BytesIO(piece)) as source:
                streams = list(output.streams) or list(map(output.add_stream_from_template, source.streams))
                for packet in source.demux():
                    if packet.size and packet.pts >= 0:
                        shift = index * packet.stream.duration
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = streams[packet.stream_index]
                        output.mux(packet)
