"""How far apart two texts are in meaning."""

from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

Embed = Callable[[Sequence[str]], NDArray[np.float32]]
"""One vector of length 1 per text."""


class Meanings:
    def __init__(self, vectors: dict[str, NDArray[np.float32]]) -> None:
        self._vectors = vectors

    @classmethod
    def of(cls, texts: Iterable[str], embed: Embed) -> Self:
        distinct = sorted(set(texts))
        return cls(dict(zip(distinct, embed(distinct), strict=True)) if distinct else {})

    def distances(self, these: Iterable[str], those: Iterable[str]) -> NDArray[np.float32]:
        """One minus the cosine, for each of `these` with each of `those`."""
        rows, columns = (np.array([self._vectors[text] for text in texts]) for texts in (these, those))
        return 1 - rows @ columns.T
