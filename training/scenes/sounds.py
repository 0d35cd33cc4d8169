"""A synthesized sound for each scene."""

from collections.abc import Callable
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from .plan import CLIP_SECONDS, Sound

SAMPLE_RATE = 16_000
CLIP_SAMPLES = CLIP_SECONDS * SAMPLE_RATE

Wave = NDArray[np.floating]


def synthesize(sound: Sound) -> NDArray[np.float32]:
    """Return the clip's mono samples, between -1 and 1."""
    rng = np.random.default_rng(sound.seed)
    wave = VOICES[sound.kind](rng)
    wave = rng.uniform(0.35, 0.8) * wave / np.abs(wave).max()
    return (wave + rng.normal(0, rng.uniform(0.001, 0.003), CLIP_SAMPLES)).astype(np.float32)


def _barks(rng: np.random.Generator) -> Wave:
    pitch, throat, gap = rng.uniform(260, 480), rng.uniform(0.85, 1.2), rng.uniform(0.3, 0.42)

    def bark() -> Wave:
        time = _times(rng.uniform(0.16, 0.24))
        progress = time / time[-1]
        contour = pitch * rng.uniform(0.94, 1.06) * np.interp(progress, [0, 0.25, 1], [0.7, 1.15, 0.6])
        rough_voice = _buzz(contour * (1 + 0.12 * rng.normal(size=len(time))), 12)
        source = rough_voice + 0.7 * rng.normal(size=len(time))
        mouth = _band(source, 650 * throat, 0.5) + 0.7 * _band(source, 1500 * throat, 0.35)
        return mouth * np.interp(progress, [0, 0.1, 0.4, 0.75, 1], [0, 1, 0.8, 0.2, 0])

    return _repeat(rng, bark, lambda: gap * rng.choice([1, 1, 1.9]) * rng.uniform(0.92, 1.08))


def _engine(rng: np.random.Generator) -> Wave:
    time = _times(CLIP_SECONDS)
    revving = np.sin(2 * np.pi * rng.uniform(0.2, 0.5) * time + rng.uniform(0, 2 * np.pi))
    firing_rate = rng.uniform(45, 85) * (1 + rng.uniform(0.12, 0.3) * revving)
    exhaust = _band(rng.normal(size=CLIP_SAMPLES), rng.uniform(250, 450), 1.2)
    firing = _buzz(firing_rate, 16)
    uneven_cylinders = 1 + 0.35 * np.sin(_phase(firing_rate) / 4)
    return (firing + exhaust * (1.5 + firing)) * uneven_cylinders * (1 + 0.2 * revving)


def _strikes(rng: np.random.Generator) -> Wave:
    pitch, gap, decay = rng.uniform(420, 900), rng.uniform(0.6, 1.05), rng.uniform(0.5, 0.9)
    time = _times(CLIP_SECONDS)
    # A cast bell's partials (hum, prime, tierce, quint, nominal, ...) are inharmonic, and the high ones die first.
    partials = [(0.5, 0.4), (1, 1), (1.19, 0.6), (1.5, 0.3), (2, 0.8), (2.52, 0.3), (3.01, 0.35), (4.17, 0.25)]
    ring = np.sum(
        [
            level * np.sin(2 * np.pi * pitch * ratio * time) * np.exp(-time * ratio**0.7 / decay)
            for ratio, level in partials
        ],
        axis=0,
    )
    return _repeat(rng, lambda: ring, lambda: gap * rng.uniform(0.97, 1.03))


def _chirps(rng: np.random.Generator) -> Wave:
    pitch, length, warble = rng.uniform(2400, 4000), rng.uniform(0.06, 0.12), rng.uniform(30, 70)
    melody = rng.permutation([0.78, 1.0, 1.25])

    def chirp() -> Wave:
        time = _times(length * rng.uniform(0.8, 1.2))
        progress = time / time[-1]
        contour = pitch * rng.uniform(0.9, 1.1) * np.interp(progress, [0, 0.5, 1], melody)
        return np.sin(_phase(contour + 120 * np.sin(2 * np.pi * warble * time))) * np.sin(np.pi * progress)

    return _repeat(rng, chirp, lambda: length + rng.choice([0.04, 0.05, 0.07, 0.35]))


def _rainfall(rng: np.random.Generator) -> Wave:
    drops_per_second = rng.uniform(40, 110)
    time = _times(0.015)

    def drop() -> Wave:
        return rng.random() ** 2 * np.sin(2 * np.pi * rng.uniform(900, 5500) * time) * np.exp(-time / 0.002)

    hiss = _band(rng.normal(size=CLIP_SAMPLES), rng.uniform(1800, 3600), 1.6)
    return rng.uniform(0.12, 0.22) * hiss + _repeat(rng, drop, lambda: rng.exponential(1 / drops_per_second))


def _ticks(rng: np.random.Generator) -> Wave:
    pitch, gap = rng.uniform(1600, 3200), rng.uniform(0.25, 0.5)
    time = _times(0.08)
    pitches = cycle([pitch, pitch * rng.uniform(0.65, 0.8)])

    def tick() -> Wave:
        resonance = next(pitches)
        click = _band(rng.normal(size=len(time)), resonance, 0.8) * np.exp(-time / 0.005)
        case = np.sin(2 * np.pi * resonance * time) + 0.6 * np.sin(2 * np.pi * 0.37 * resonance * time)
        return click + 0.6 * case * np.exp(-time / 0.012)

    return _repeat(rng, tick, lambda: gap)


def _repeat(rng: np.random.Generator, event: Callable[[], Wave], gap_seconds: Callable[[], float]) -> Wave:
    """Fill the clip with events of slightly varying strength."""
    wave = np.zeros(CLIP_SAMPLES)
    start = round(rng.uniform(0.02, 0.15) * SAMPLE_RATE)
    while start < CLIP_SAMPLES:
        samples = event()[: CLIP_SAMPLES - start]
        wave[start : start + len(samples)] += rng.uniform(0.75, 1) * samples
        start += round(gap_seconds() * SAMPLE_RATE)
    return wave


def _band(wave: Wave, centre_hertz: float, octaves: float) -> Wave:
    hertz = np.fft.rfftfreq(len(wave), 1 / SAMPLE_RATE).clip(min=1)
    gain = np.exp(-0.5 * (np.log2(hertz / centre_hertz) / octaves) ** 2)
    return np.fft.irfft(np.fft.rfft(wave) * gain, len(wave))


def _buzz(hertz: Wave, harmonics: int) -> Wave:
    phase = _phase(hertz)
    return np.sum([np.sin(harmonic * phase) / harmonic for harmonic in range(1, harmonics + 1)], axis=0)


def _phase(hertz: Wave) -> Wave:
    return 2 * np.pi * np.cumsum(hertz) / SAMPLE_RATE


def _times(seconds: float) -> Wave:
    return np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE


VOICES = {"dog": _barks, "car": _engine, "bell": _strikes, "bird": _chirps, "rain": _rainfall, "clock": _ticks}
