"""From samples to what BEATs takes: Kaldi's log mel filterbank of the makers' windows, or of the sound as it plays."""

import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from avconflict.harness.media.clip import SAMPLE_RATE

WINDOWS, WINDOW_SECONDS = 8, 2
PADDED_SAMPLES = 30 * SAMPLE_RATE

FRAME, HOP, FFT_SIZE = 400, 160, 512
PRE_EMPHASIS = 0.97
MELS, LOWEST_HERTZ = 128, 20

PATCH = 16
"""BEATs makes one token of this many frames by this many mel bins."""
ROW_SAMPLES = PATCH * HOP
PADDED_ROWS = (PADDED_SAMPLES - FRAME + HOP) // ROW_SAMPLES
PADDED_TOKENS = PADDED_ROWS * MELS // PATCH


def windows(samples: int) -> list[tuple[int, int]]:
    """Where each window starts and ends. They overlap in a short clip, and may end past the sound."""
    # The makers take the duration as a float and are exact from there on, which decides some roundings.
    step = Fraction(max(samples / SAMPLE_RATE - WINDOW_SECONDS, 0)) / WINDOWS
    starts = [int(n * step * SAMPLE_RATE) for n in range(WINDOWS)]
    return [(start, start + WINDOW_SECONDS * SAMPLE_RATE) for start in starts]


def windowed(sound: NDArray[np.int16]) -> NDArray[np.int16]:
    """The windows end to end, then silence up to 30 s."""
    joined = np.concatenate([sound[start:end] for start, end in windows(len(sound))])
    return np.pad(joined, (0, PADDED_SAMPLES - len(joined)))


def middle(sound: NDArray[np.int16]) -> NDArray[np.int16]:
    """For sound without a picture: all of it, then silence up to 30 s. Of more, the makers take 30 s at random."""
    kept = sound[max(0, len(sound) - PADDED_SAMPLES) // 2 :][:PADDED_SAMPLES]
    return np.pad(kept, (0, PADDED_SAMPLES - len(kept)))


def stretches(sound: NDArray[np.int16]) -> list[NDArray[np.int16]]:
    """Even pieces of at most 30 s, whose rows of tokens follow each other at one per 0.16 s of the sound."""
    rows = max(1, math.ceil(len(sound) / ROW_SAMPLES))
    overhang = FRAME - HOP
    sound = np.pad(sound, (0, rows * ROW_SAMPLES + overhang - len(sound)))
    count = math.ceil(rows / PADDED_ROWS)
    edges = [n * rows // count * ROW_SAMPLES for n in range(count + 1)]
    return [sound[start : end + overhang] for start, end in pairwise(edges)]


def filterbank(sound: NDArray[np.int16]) -> Tensor:
    """[frames, MELS], rounded to bfloat16 as the makers do in every dtype."""
    return log_mel(sound).bfloat16()


def log_mel(sound: NDArray[np.int16]) -> Tensor:
    frames = torch.tensor(sound, dtype=torch.float32).unfold(0, FRAME, HOP)
    frames = frames - frames.mean(1, keepdim=True)
    frames = frames - PRE_EMPHASIS * torch.cat([frames[:, :1], frames[:, :-1]], dim=1)
    povey = torch.hann_window(FRAME, periodic=False) ** 0.85
    power = torch.fft.rfft(frames * povey, FFT_SIZE).abs() ** 2
    return (power @ _triangles()).clamp(min=torch.finfo(torch.float32).eps).log()


def _triangles() -> Tensor:
    """[frequency, mel bin]"""
    lowest, highest = _mel(torch.tensor([LOWEST_HERTZ, SAMPLE_RATE / 2], dtype=torch.float64))
    spacing = (highest - lowest) / (MELS + 1)
    centres = lowest + spacing * torch.arange(1, MELS + 1)
    mels = _mel(torch.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE, dtype=torch.float64))
    return (1 - (mels[:, None] - centres).abs() / spacing).clamp(min=0).float()


def _mel(hertz: Tensor) -> Tensor:
    return 1127 * torch.log1p(hertz / 700)
