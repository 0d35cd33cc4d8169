"""Finds the narrowest slices that hold a change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from .resampling import CONFIDENCE, Floats

Mask = NDArray[np.bool_]
STARTS = 8
STANDS_OUT = 3
"""A slice is named in place of a wider one only if it lost over this many times as much as the rest of that one."""


@dataclass(frozen=True)
class Harm:
    lost: Floats
    """By question. A gain is below zero."""
    room: Floats
    """What each could have lost, so that a slice with more right answers does not seem harder hit."""
    clips: NDArray[np.intp]
    slices: Mapping[str, Mask]
    """Those that may be named."""
    tried: int
    """How many slices there are in all, each of which noise could have picked."""

    def without(self, explained: Mask) -> "Harm":
        """What is left, in the slices that still have a loss."""
        rest = replace(self, lost=self.lost * ~explained, room=self.room * ~explained)
        left = {name: mask for name, mask in self.slices.items() if self._is_left(mask, explained)}
        return replace(rest, slices=left)

    def locate(self) -> list[str]:
        """Slices outside which no clear loss is left, the one that fits best first."""
        starts = sorted(self.slices, key=lambda name: -self.fit([name]))[:STARTS]
        if not starts:
            return []
        price = self._z**2 * self._variance(self._union(self.slices))
        chosen = max(map(self._cover, starts), key=lambda names: self.fit(names) - price * len(names))
        for wide in sorted(self.slices, key=lambda name: self.slices[name].sum()):
            inside = [name for name in chosen if name != wide and self._holds(wide, name)]
            rest = self.slices[wide] & ~self._union(name for name in chosen if not self._holds(name, wide))
            if inside and not self._stands_out(self._union(inside), rest):
                chosen = list(dict.fromkeys(wide if name in inside else name for name in chosen))
        return chosen

    def fit(self, names: Sequence[str]) -> float:
        """The squared error that is saved by giving each its own rate of loss, and the other questions none."""
        return sum(self._saved(self.slices[name] & ~self._union(names[:at])) for at, name in enumerate(names))

    def _cover(self, start: str) -> list[str]:
        chosen, taken = [start], self.slices[start]
        while left := [name for name, mask in self.slices.items() if name not in chosen and self._is_left(mask, taken)]:
            chosen.append(max(left, key=lambda name: self._saved(self.slices[name] & ~taken)))
            taken = taken | self.slices[chosen[-1]]
        return chosen

    def _is_left(self, mask: Mask, taken: Mask) -> bool:
        """None of its loss is among those taken, or the rest is clear by itself."""
        if not (mask & taken & (self.lost > 0)).any():
            return True
        by_clip = np.bincount(self.clips, self.lost * (mask & ~taken))
        return bool(by_clip.sum() > self._z * np.linalg.norm(by_clip))

    def _stands_out(self, inner: Mask, rest: Mask) -> bool:
        rooms = np.array([self.room[inner].sum(), self.room[rest].sum()])
        if not rooms.all():
            return bool(rest.any())
        high, low = np.array([self.lost[inner].sum(), self.lost[rest].sum()]) / rooms
        error = np.sqrt(self._variance(inner | rest) * (1 / rooms).sum())
        return bool(high > STANDS_OUT * low and high - low > self._z * error)

    def _variance(self, mask: Mask) -> float:
        """For a unit of room, if all lost at one rate. A clip's answers may move together."""
        room = self.room[mask].sum() or 1
        errors = (self.lost - self.room * self.lost[mask].sum() / room) * mask
        return float(max((errors**2).sum(), (np.bincount(self.clips, errors) ** 2).sum()) / room)

    def _saved(self, mask: Mask) -> float:
        lost = self.lost[mask].sum()
        return float(lost**2 / self.room[mask].sum()) if lost > 0 else 0.0

    def _holds(self, wide: str, narrow: str) -> bool:
        return not (self.slices[narrow] & ~self.slices[wide]).any()

    def _union(self, names: Iterable[str]) -> Mask:
        union: Mask = np.any([np.zeros(len(self.lost), bool), *(self.slices[name] for name in names)], axis=0)
        return union

    @property
    def _z(self) -> float:
        return NormalDist().inv_cdf(1 - (1 - CONFIDENCE) / self.tried)
