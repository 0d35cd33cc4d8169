"""Brings HDR pictures into the range of ordinary ones, on which models are trained."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

PQ, HLG, BT709 = 16, 18, 1  # The codes of ITU-T H.273.
WHITE_NITS = 203  # BT.2408
# Light up to this share of white is kept. The rest is compressed, which puts white at 250 and highlights above.
KNEE = 0.8
TABLE_SIDE = 65
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


class Hdr(NamedTuple):
    transfer: int
    primaries: int


def tone_mapped(rgb: NDArray[np.uint8], hdr: Hdr) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(rgb).filter(_table(hdr)))


@cache
def _table(hdr: Hdr) -> ImageFilter.Color3DLUT:
    signal = np.indices((TABLE_SIDE,) * 3).reshape(3, -1)[::-1].T / (TABLE_SIDE - 1)  # Red changes fastest.
    light = (_pq_nits if hdr.transfer == PQ else _hlg_nits)(signal) / WHITE_NITS
    if hdr.primaries != BT709:
        light = np.maximum(light @ BT2020_TO_BT709.T, 0)
    light = np.minimum(light, KNEE) + (1 - KNEE) * np.tanh(np.maximum(light - KNEE, 0) / (1 - KNEE))
    return ImageFilter.Color3DLUT(TABLE_SIDE, (light ** (1 / 2.4)).astype(np.float32).ravel())  # BT.1886


def _pq_nits(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """BT.2100, table 4."""
    power = signal ** (1 / 78.84375)
    return 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)


def _hlg_nits(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """BT.2100, table 5, on a display of 1,000 nits."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return np.asarray(1000 * scene * (scene @ np.array([[0.2627], [0.6780], [0.0593]])) ** 0.2)
