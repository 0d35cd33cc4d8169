"""Gives each clip a partner that it truly conflicts with, as far as can be known, and says how."""

from collections.abc import Mapping, Sequence
from random import Random

import numpy as np

from ..base.text import quoted
from ..compute.pool import Pool
from .cores import on_all_cores
from .labelled import Labelled, LeftOut
from .meanings import Embed, Meanings
from .near_classes import share_a_thing
from .pairing import Candidate, FarApart, pair_up
from .recordings import TwoSounds, have_one_sound
from .splits import Usable

CAPTION_DISTANCE = 0.8
TRIES = 4
Pair = tuple[Usable, Usable]


class Partners:
    def __init__(
        self, clips: Sequence[Labelled], alike: Mapping[str, set[str]], min_distance: float | None, embed: Embed
    ) -> None:
        """`alike` has marks for each class. Two that share one are not paired."""
        self._alike = alike
        self._by_class, self._has_labels = any(clip.kind for clip in clips), any(clip.meaning for clip in clips)
        by_caption = self._has_labels and not self._by_class
        self.min_distance = CAPTION_DISTANCE if by_caption and min_distance is None else min_distance
        self._far_apart: FarApart = lambda names: ~np.eye(len(names), dtype=bool)
        if (least := self.min_distance) is not None:
            meanings = Meanings.of((clip.meaning for clip in clips), embed)
            self._far_apart = lambda texts: meanings.distances(texts, texts) >= least
        self._parted = 0

    def pair(self, clips: Sequence[Usable], pool: Pool, random: Random) -> tuple[list[Pair], list[LeftOut]]:
        """Two that turn out to have one sound are parted, and try again."""
        marks = {
            index: {*clip.origins, *self._alike.get(clip.labelled.meaning, ())} for index, clip in enumerate(clips)
        }
        pairs, parted = [], set()
        for _ in range(TRIES):
            waiting = [_candidate(index, clips[index], own) for index, own in marks.items()]
            drawn = {
                TwoSounds(clips[first].media.path, clips[second].media.path): (first, second)
                for first, second in pair_up(waiting, self._far_apart, random)
            }
            if not drawn:
                break
            compared = on_all_cores(pool, "Comparing sounds", have_one_sound, list(drawn), TwoSounds.files)
            for sounds, is_same in compared.items():
                first, second = drawn[sounds]
                if is_same:
                    marks[first] = marks[second] = marks[first] | marks[second]
                    parted |= {first, second}
                    self._parted += 1
                else:
                    pairs.append((clips[first], clips[second]))
                    del marks[first], marks[second]
        unlike = "far enough in meaning, " * self._has_labels
        alone = f"no clip left in its split is {unlike}from another recording, and long enough to trade sounds with"
        same = "it has the same sound as the partner drawn for it, and no other was left"
        return pairs, [clips[index].left_out(same if index in parted else alone) for index in marks]

    def notes(self, pairs: Sequence[Pair]) -> list[str]:
        if not self._has_labels:
            notes = [
                "There are no labels, so the only question is whether sound and picture match. Each clip is taken to "
                "match its own sound, and was paired at random with one of like length from another recording.",
                "Two clips may agree by chance, and their No is then wrong: about one pair in ten, if the clips are of "
                "ten equally common kinds. Labels or captions prevent that.",
            ]
        elif self.min_distance is None:
            notes = ["Each clip was paired with one of another class and recording, and of like length if possible."]
            notes += _doubts(pairs)
        else:
            what, least = "class" if self._by_class else "caption", self.min_distance
            notes = [f"Each clip was paired with one of another recording, whose {what} is {least:g} or more away."]
        if self._parted:
            notes.append(f"{self._parted:,} of the pairs drawn had one sound in both clips, and were parted.")
        return notes


def _candidate(index: int, clip: Usable, marks: set[str]) -> Candidate:
    return Candidate(index, clip.kind, clip.media.length, clip.media.audible_from, frozenset(marks))


def _doubts(pairs: Sequence[Pair]) -> list[str]:
    seen = [[clip.labelled.seen_as for clip in pair] for pair in pairs]
    if not (doubtful := [names for names in seen if share_a_thing(*names)]):
        return []
    return [
        f"Warning: in {len(doubtful):,} of {len(pairs):,} pairs the classes share a word, as "
        f"{' and '.join(map(quoted, min(doubtful)))} do, so they may look alike. To keep them apart, give both one "
        "`seen_as` in --names, or set --min-distance."
    ]
