"""Tiny clips that can be told apart: each has a picture of its own and a pure tone."""

from pathlib import Path

import av
import numpy as np

MEDIA = Path(__file__).parents[1] / "data" / "media"


def write_clip(path, tone, seconds=1, *, picture=None, codec="libx264", audio="aac", rate=48_000):
    path.parent.mkdir(parents=True, exist_ok=True)
    texture = np.random.default_rng(picture or tone).integers(0, 256, (32, 32, 3), np.uint8)
    with av.open(path, "w") as output:
        video = output.add_stream(codec, rate=10, width=32, height=32)
        sound = output.add_stream(audio, rate=rate, layout="mono")
        for number in range(round(10 * seconds)):
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.roll(texture, number, axis=1), "rgb24")))
        output.mux(video.encode())
        time = np.arange(round(rate * seconds)) / rate
        wave = 0.3 * np.sin(2 * np.pi * tone * time)
        frame = av.AudioFrame.from_ndarray(wave[None].astype(np.float32), "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*sound.encode(frame), *sound.encode()])
    return path


def frames_of(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def sound_of(path):
    with av.open(path) as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])


def tone_of(path):
    """Of a 16 kHz track, to the nearest 100 Hz."""
    samples = sound_of(path)
    return round(np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples), -2)


def damage_late(path):
    """Spoils the picture's last packets, which a check of the first frame would not notice."""
    with av.open(path) as container:
        spans = [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
    data = bytearray(path.read_bytes())
    for start, size in spans[-3:]:
        data[start : start + size] = b"\xff" * size
    path.write_bytes(data)
    return path
