"""Counts answers per clip, by ground truth and by how they read. Every metric is a function of these counts."""

from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ...data.reading import NO, YES
from ...results.items import Item, Slice
from ...stats.resampling import Floats

READINGS = (YES, NO, None)
CELLS = (2, len(READINGS), 2)
"""Ground truth (Yes, No), reading (Yes, No, unparsed), form (loose, exact)."""
_PLACES = {cell: place for place, cell in enumerate(product((False, True), READINGS, (False, True)))}


def cells_of(part: Slice) -> NDArray[np.intp]:
    """Each item's place among the flattened CELLS."""
    return part.column(_cell).astype(np.intp)


def _cell(item: Item) -> int:
    return _PLACES[item.label == NO, item.reading, item.is_exact]


def tally(part: Slice, groups: NDArray[np.intp] | None = None) -> Floats:
    """[clips, *CELLS], or [clips, groups, *CELLS] given each item's group."""
    leading = [part.clips] + ([] if groups is None else [groups])
    sizes = [index.max() + 1 for index in leading]
    places = np.ravel_multi_index((*leading, part.derived(cells_of)), (*sizes, len(_PLACES)))
    return np.bincount(places, minlength=np.prod(sizes) * len(_PLACES)).reshape(*sizes, *CELLS).astype(float)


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
