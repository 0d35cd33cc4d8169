"""Seeded ten-second clips that cost about as much to decode as filmed ones. No two share a picture or a sound."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import av
import numpy as np
from PIL import Image

SECONDS, RATE, WIDTH, HEIGHT, SAMPLE_RATE = 10, 30, 854, 480, 44_100


def write_long_clips(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(_write, [folder / f"{number:05}.mp4" for number in range(count)]))


def _write(path: Path) -> None:
    """A pan over blotches of several sizes, under a chord with noise."""
    random, frames = np.random.default_rng(int(path.stem)), SECONDS * RATE
    size = WIDTH + 2 * frames, HEIGHT + frames
    layers = [Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize(size) for side in (3, 20, 200)]
    scene = np.average(layers, axis=0, weights=[3, 2, 1]).astype(np.uint8)
    times = np.arange(SECONDS * SAMPLE_RATE) / SAMPLE_RATE
    chord = np.sin(2 * np.pi * random.uniform(100, 4000, (3, 1)) * times).sum(0) + random.normal(
        0, 0.3, (2, len(times))
    )
    with av.open(path, "w") as output:
        video = output.add_stream("libx264", RATE, {"preset": "veryfast", "threads": "1"}, width=WIDTH, height=HEIGHT)
        audio = output.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="stereo")
        for index in range(frames):
            view = scene[index : index + HEIGHT, 2 * index : 2 * index + WIDTH]
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(view), "rgb24")))
        sound = av.AudioFrame.from_ndarray((chord / 5).astype(np.float32), "fltp", "stereo")
        sound.sample_rate = SAMPLE_RATE
        output.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])
