"""Signs that two clips come from one recording, where no table says so."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..media.clip import SAMPLE_RATE, Clip
from ..media.clip_files import ClipFiles

# An id of YouTube's may itself end in a dash and digits.
_YOUTUBE_EXCERPT = re.compile(r"((?:v_|y)?[\w-]{11})(?:_\d+(?:\.\d+)?){1,2}")
_PIECE = "part|scene|seg|segment|chunk|shot|cut"
_LAST_NUMBERS = re.compile(rf"(?:[\s_.-]+(?:(?:clip|{_PIECE})[\s_-]?)?\(?\d+\)?)+$")
_COUNTERS = {"clip", "dji", "dsc", "file", "img", "mov", "movie", "mvi", "pxl", "sample", "vid", "video"}

COMPARED_SAMPLES = 60 * SAMPLE_RATE
SAME_FROM = 0.5
# Of each sound's energy. Any two sounds match over a short enough stretch.
LEAST_SHARED = 0.2


def named_alike(paths: Sequence[Path]) -> list[str | None]:
    """For each file, what its name shares with other pieces of a recording: `talk` for `talk_003.mp4`.

    None where a bare number only counts files, as it does after `IMG`, or after what all the names begin with.
    """
    names = [path.stem.casefold() for path in paths]
    stems = [found[1] if (found := _YOUTUBE_EXCERPT.fullmatch(name)) else _LAST_NUMBERS.sub("", name) for name in names]
    counters = _COUNTERS | set(stems) if len(set(stems)) == 1 else _COUNTERS
    return [
        stem if stem not in counters or re.search(_PIECE, name.removeprefix(stem)) else None
        for name, stem in zip(names, stems, strict=True)
    ]


@dataclass(frozen=True)
class TwoSounds:
    first: Path
    second: Path

    def files(self) -> ClipFiles:
        return ClipFiles(self.first, self.second)

    def __str__(self) -> str:
        return f"{self.first} with {self.second}"


def have_one_sound(pair: TwoSounds) -> bool:
    """Even if it was encoded anew, made louder or cut elsewhere."""
    return likeness(*(Clip(path).sound()[:COMPARED_SAMPLES] for path in (pair.first, pair.second))) >= SAME_FROM


def likeness(first: NDArray[np.int16], second: NDArray[np.int16]) -> float:
    """The highest correlation of the two waves where they overlap, at any offset."""
    # Differences, so that a hum or an offset from zero does not decide.
    one, other = (np.diff(sound.astype(float), prepend=sound[0]) for sound in (first, second))
    lags = np.arange(1 - len(other), len(one))
    size = 1 << len(lags).bit_length()
    products = np.fft.irfft(np.fft.rfft(one, size) * np.fft.rfft(other, size).conj(), size)[lags]
    energies = _energy(one, lags, lags + len(other)) * _energy(other, -lags, len(one) - lags)
    return float((np.abs(products) / np.sqrt(energies)).max())


def _energy(wave: NDArray[np.float64], starts: NDArray[np.int_], ends: NDArray[np.int_]) -> NDArray[np.float64]:
    sums = np.concatenate([[0], np.cumsum(wave**2)])
    within = sums.take(ends, mode="clip") - sums.take(starts, mode="clip")
    floored: NDArray[np.float64] = np.maximum(within, max(LEAST_SHARED * sums[-1], 1))
    return floored
