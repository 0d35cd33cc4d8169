"""Which of a clip's tokens each one may see. The prefix is the root of a tree, and each segment continues another."""

from collections.abc import Sequence

import torch
from torch import Tensor

PREFIX = 0


class Segments:
    """A segment lengthens its parent's branch if it can, so an answer of any length is one branch."""

    def __init__(self, prefix_length: int) -> None:
        self.places = torch.arange(prefix_length)
        """Of each token, in the sequence that it belongs to."""
        self.newest = range(PREFIX, PREFIX + 1)
        self._branch_of_token = torch.zeros_like(self.places)
        self._branch_ends = [prefix_length]
        # By segment, root first: the branches that it and its ancestors lie on, and how far along each.
        self._paths = [{0: prefix_length}]
        self._newest_lengths = [prefix_length]

    def add(self, steps: Sequence[tuple[int, int]]) -> None:
        """Each is a parent and a length. They become the `newest`."""
        self.newest = range(len(self._paths), len(self._paths) + len(steps))
        self._newest_lengths = [length for _, length in steps]
        branches: list[int] = []
        places: list[int] = []
        for parent, length in steps:
            branch, start = next(reversed(self._paths[parent].items()))
            if self._branch_ends[branch] > start:
                branch = len(self._branch_ends)
                self._branch_ends.append(start)
            self._branch_ends[branch] += length
            self._paths.append(self._paths[parent] | {branch: start + length})
            branches += [branch] * length
            places += range(start, start + length)
        self._branch_of_token = torch.cat([self._branch_of_token, torch.tensor(branches, dtype=torch.long)])
        self.places = torch.cat([self.places, torch.tensor(places, dtype=torch.long)])

    def relatives(self, segment: int) -> Tensor:
        """[tokens] of bool: which are in it or its ancestors."""
        return self.places < self._reach([segment])[0]

    def visible(self, window: int | None) -> Tensor:
        """[the newest segments' tokens, tokens] of bool."""
        owners = [row for row, length in enumerate(self._newest_lengths) for _ in range(length)]
        related = self.places < self._reach(self.newest)
        own_places = self.places[len(self.places) - len(owners) :]
        return related[owners] & within(own_places[:, None] - self.places, window)

    def _reach(self, segments: Sequence[int]) -> Tensor:
        """[segments, tokens]: how far each goes along that token's branch."""
        branches = range(len(self._branch_ends))
        ends = [[self._paths[segment].get(branch, 0) for branch in branches] for segment in segments]
        return torch.tensor(ends).index_select(1, self._branch_of_token)


def within(distance: Tensor, window: int | None) -> Tensor:
    return (distance >= 0) & (distance < window) if window else distance >= 0
