"""Counts answers per clip, by ground truth and by how they read. Every metric is a function of these counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ...data.reading import NO, YES
from ...results.items import Slice
from ...stats.resampling import Floats

READINGS = (YES, NO, None)
CELLS = (2, len(READINGS), 2)
"""Ground truth (Yes, No), reading (Yes, No, unparsed), form (loose, exact)."""
_PLACES = {cell: place for place, cell in enumerate(product((False, True), READINGS, (False, True)))}


def cells_of(part: Slice) -> NDArray[np.intp]:
    """Each item's place among the flattened CELLS."""
    return np.array([_PLACES[item.label == NO, item.reading, item.is_exact] for item in part.items], np.intp)


def tally(part: Slice, groups: Sequence[int] | None = None) -> Floats:
    """[clips, *CELLS], or [clips, groups, *CELLS] given each item's group."""
    leading = [part.clips] + ([] if groups is None else [np.asarray(groups)])
    counts = np.zeros((*(index.max() + 1 for index in leading), *CELLS))
    np.add.at(counts, (*leading, *np.unravel_index(part.derived(cells_of), CELLS)), 1)
    return counts


@dataclass(frozen=True)
class Confusion:
    """Named sums over the last three axes of an array of counts."""

    cells: Floats

    @cached_property
    def exact(self) -> "Confusion":
        return Confusion(self.cells[..., 1:])

    @cached_property
    def _table(self) -> Floats:
        return self.cells.sum(-1)

    @property
    def true_yes(self) -> Floats:
        return self._table[..., 0, 0]

    @property
    def false_no(self) -> Floats:
        return self._table[..., 0, 1]

    @property
    def false_yes(self) -> Floats:
        return self._table[..., 1, 0]

    @property
    def true_no(self) -> Floats:
        return self._table[..., 1, 1]

    @property
    def truth_yes(self) -> Floats:
        return self._table[..., 0, :].sum(-1)

    @property
    def truth_no(self) -> Floats:
        return self._table[..., 1, :].sum(-1)

    @property
    def total(self) -> Floats:
        return self.truth_yes + self.truth_no

    @property
    def right(self) -> Floats:
        return self.true_yes + self.true_no

    @property
    def said_yes(self) -> Floats:
        return self.true_yes + self.false_yes

    @property
    def parsed(self) -> Floats:
        return self.said_yes + self.true_no + self.false_no


EACH_CELL = Confusion(np.eye(int(np.prod(CELLS))).reshape(-1, *CELLS))
"""One answer of each kind, so that any count of it says which kinds are counted."""
