"""Intervals and tests that treat the clip, not the question, as the independent unit."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
SEED = 0
RESAMPLES = 4000
CONFIDENCE = 0.95
_CLIPS_PER_BLOCK = 256
_BLOCKS_KEPT = 16


@lru_cache(maxsize=_BLOCKS_KEPT)
def _weights(block: int) -> Floats:
    return np.random.default_rng([SEED, block]).standard_exponential((_CLIPS_PER_BLOCK, RESAMPLES))


def resample(per_clip: Floats) -> Floats:
    """[RESAMPLES, ...] totals of [clips, ...], each under a new random weighting of the clips (Bayesian bootstrap)."""
    flat = per_clip.reshape(len(per_clip), -1)
    if len(flat) > _BLOCKS_KEPT * _CLIPS_PER_BLOCK:
        rows, repeats = map(_blocks, _distinct_rows(flat))
        with ThreadPoolExecutor() as threads:
            by_block = threads.map(_repeated_totals, range(len(rows)), rows, repeats)
    else:
        by_block = (clips.T @ _weights(block)[: len(clips)] for block, clips in enumerate(_blocks(flat)))
    return sum(by_block, np.zeros(RESAMPLES)).T.reshape(RESAMPLES, *per_clip.shape[1:])


def _blocks(rows: NDArray[Any]) -> list[NDArray[Any]]:
    return np.split(rows, range(_CLIPS_PER_BLOCK, len(rows), _CLIPS_PER_BLOCK))


def _repeated_totals(block: int, rows: Floats, repeats: NDArray[np.intp]) -> Floats:
    """Many clips have the same counts, and k weights add up to one draw from Gamma(k)."""
    return rows.T @ np.random.default_rng([SEED, block]).standard_gamma(repeats[:, None], (len(rows), RESAMPLES))


def _distinct_rows(rows: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """In order, with their counts. np.unique gives the same, but sorts rows ten times more slowly."""
    rows = rows[np.lexsort(rows.T[::-1])]
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(1)))
    return rows[starts], np.diff(starts, append=len(rows))


def resample_each(*columns: Floats) -> list[Floats]:
    """As `resample`, and quicker for the gate's many ratios: few clips move, and cells share their denominators."""
    if len(columns[0]) > _BLOCKS_KEPT * _CLIPS_PER_BLOCK:
        return list(resample(np.stack(columns, axis=1)).T)
    return [_resample_one(column.tobytes()) for column in columns]


@lru_cache(maxsize=128)
def _resample_one(content: bytes) -> Floats:
    column, totals = np.frombuffer(content), np.zeros(RESAMPLES)
    for block, clips in enumerate(_blocks(column)):
        counted = clips.nonzero()[0]
        totals += np.einsum("c,cr", clips[counted], _weights(block)[counted])
    return totals


@lru_cache(maxsize=64)
def half_clips(draw: int) -> Floats:
    """[2, RESAMPLES] weights for half a clip of hits and half a clip of misses: Jeffreys's prior."""
    return np.random.default_rng([SEED, 1, draw]).standard_gamma(0.5, (2, RESAMPLES))


def chance_flips() -> Floats:
    """[RESAMPLES] of half an answer fixed, less half an answer broken: without it, one flip would exclude zero."""
    fixed, broken = half_clips(0)
    return fixed - broken


def interval(value: float, resampled: Floats) -> tuple[float, float]:
    """Percentiles, widened where needed to hold the value: at 0% or 100% every resample is on one side."""
    low, high = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return min(float(low), value), max(float(high), value)


def sign_flip_tails(differences: NDArray[np.int64]) -> tuple[float, float]:
    """The chance of a sum this low, and of one this high, if each clip's old and new answers could swap.

    Exact over all 2^clips swaps, so it has no seed and no smallest p-value.
    """
    moved = differences[differences != 0]
    if not len(moved):
        return 1.0, 1.0
    moved = moved // np.gcd.reduce(np.abs(moved))
    sizes, counts = np.unique(np.abs(moved), return_counts=True)
    span, rises = int(sizes @ counts), int(moved[moved > 0].sum())
    # The rises sum to a value in 0..span. Its distribution is a convolution, and so a product of spectra.
    length = 1 << span.bit_length()
    angles = np.pi * np.arange(length // 2 + 1) / length
    spectrum = np.exp(-1j * angles * span)
    for size, count in zip(sizes, counts, strict=True):
        spectrum *= np.cos(angles * size) ** count
    chances = np.fft.irfft(spectrum, length)[: span + 1].clip(0)
    return min(1.0, float(chances[: rises + 1].sum())), min(1.0, float(chances[rises:].sum()))


def benjamini_hochberg(p_values: Sequence[float]) -> list[float]:
    """q-values: the share of false discoveries to expect among those at least this strong."""
    order = np.argsort(p_values, kind="stable")[::-1]
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum.accumulate(np.asarray(p_values)[order] * len(order) / np.arange(len(order), 0, -1))
    return list(map(float, adjusted))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false alarm among them stays at the level that they are held to."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return list(map(float, adjusted))
