"""Counts answers per clip, by ground truth and by how they read. Every metric is a function of these counts."""

from collections.abc import Sequence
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


class Confusion:
    """Named sums over the last three axes of an array of counts."""

    def __init__(self, cells: Floats) -> None:
        self.cells, table = cells, cells.sum(-1)
        self.true_yes, self.false_no = table[..., 0, 0], table[..., 0, 1]
        self.false_yes, self.true_no = table[..., 1, 0], table[..., 1, 1]
        self.truth_yes, self.truth_no = table[..., 0, :].sum(-1), table[..., 1, :].sum(-1)
        self.total = self.truth_yes + self.truth_no
        self.right = self.true_yes + self.true_no
        self.said_yes = self.true_yes + self.false_yes
        self.parsed = self.said_yes + self.true_no + self.false_no

    @cached_property
    def exact(self) -> "Confusion":
        return Confusion(self.cells[..., 1:])


EACH_CELL = Confusion(np.eye(int(np.prod(CELLS))).reshape(-1, *CELLS))
"""One answer of each kind, so that any count of it says which kinds are counted."""
