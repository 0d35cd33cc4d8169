"""Seeded ten-second clips that cost about as much to decode as filmed ones. No two have the same picture or sound."""

import math
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path

import av
import numpy as np
from PIL import Image

from avconflict.harness.compute.devices import core_count

HALF_SECONDS, RATE, WIDTH, HEIGHT = 5, 30, 854, 480
SAMPLE_RATE, AAC_FRAME = 44_100, 1024


def write_long_clips(folder: Path, count: int) -> None:
    """Each is another pair of halves, copied end to end, so that thousands take seconds to make."""
    folder.mkdir(parents=True)
    side = math.ceil(math.sqrt(count))
    with ThreadPoolExecutor(core_count()) as threads:
        halves = list(threads.map(_half, range(side)))
    for number in range(count):
        _join(folder / f"{number:05}.mp4", [halves[index] for index in divmod(number, side)])


def _half(seed: int) -> bytes:
    """A pan over blotches of several sizes, under a chord with noise."""
    random, frames = np.random.default_rng(seed), HALF_SECONDS * RATE
    size = WIDTH + 2 * frames, HEIGHT + frames
    layers = [Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize(size) for side in (3, 20, 200)]
    scene = np.average(layers, axis=0, weights=[3, 2, 1]).astype(np.uint8)
    times = np.arange(HALF_SECONDS * SAMPLE_RATE // AAC_FRAME * AAC_FRAME) / SAMPLE_RATE
    chord = np.sin(2 * np.pi * random.uniform(100, 4000, (3, 1)) * times).sum(0)
    samples = ((chord + random.normal(0, 0.3, (2, len(times)))) / 5).astype(np.float32)
    with av.open(buffer := BytesIO(), "w", "mp4") as output:
        settings = {"preset": "veryfast", "threads": "1", "x264-params": "stitchable=1"}
        video = output.add_stream("libx264", RATE, settings, width=WIDTH, height=HEIGHT)
        audio = output.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="stereo")
        for index in range(frames):
            view = scene[index : index + HEIGHT, 2 * index : 2 * index + WIDTH]
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(view), "rgb24")))
        sound = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
        sound.sample_rate = SAMPLE_RATE
        output.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])
    return buffer.getvalue()


def _join(path: Path, halves: list[bytes]) -> None:
    with av.open(path, "w") as output:
        for index, half in enumerate(halves):
            with av.open(BytesIO(half)) as source:
                streams = list(output.streams) or list(map(output.add_stream_from_template, source.streams))
                for packet in source.demux():
                    if packet.size and packet.pts >= 0:
                        shift = index * packet.stream.duration
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = streams[packet.stream_index]
                        output.mux(packet)
