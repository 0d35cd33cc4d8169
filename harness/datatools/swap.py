"""Builds a conflict benchmark: every picture twice, once with its own sound and once with its partner's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from ..base.errors import InputError, first_few
from ..compute.pool import Pool
from ..media.clip import SAMPLE_RATE
from ..media.inspection import SLACK_SECONDS
from .cores import on_all_cores, open_cores
from .labelled import Labelled, LeftOut, read_labelled
from .meanings import Embed, Meanings
from .outcome import Built, finish, reasons
from .output import new_folder, write_rows
from .pairing import Candidate, FarApart, pair_up
from .remix import Remix, prepare, write_remix
from .splits import Usable, drawn_splits, stated_splits
from .wording import CAPTION_WORDINGS, WORDINGS, clip_questions, source_columns

CAPTION_DISTANCE = 0.8


@dataclass(frozen=True)
class Twin:
    """One clip of the benchmark."""

    video: str
    other: str
    split: str
    picture: Usable
    partner: Usable
    swapped: bool

    @property
    def sound(self) -> Usable:
        return self.partner if self.swapped else self.picture

    @property
    def length(self) -> int:
        """The same for all four clips of a pair, so that it says nothing about the condition."""
        return min(self.picture.media.length, self.partner.media.length)


def swap(
    source: Path,
    out: Path,
    embed: Embed,
    *,
    videos: Path | None = None,
    min_distance: float | None = None,
    test_share: float | None = None,
    seed: int = 0,
) -> Built:
    """`embed` is called only for captions, or with a `min_distance`."""
    labelled, left_out = read_labelled(source, videos)
    if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{out}: is inside {source}, where it would be taken for a class")
    if test_share is not None and any(clip.split for clip in labelled):
        raise InputError(f"{source}: already has splits, so --test-share cannot be used")
    random = Random(seed)
    with new_folder(out) as folder, open_cores() as pool:
        far_apart = _far_apart(labelled, min_distance, embed)
        usable = _without_repeats(_usable(labelled, pool, left_out), left_out)
        splits, crossing = (drawn_splits(usable, test_share, random), []) if test_share else stated_splits(usable)
        left_out += crossing
        pairs = {name: _pairs(clips, far_apart, random, left_out) for name, clips in splits.items()}
        if not any(pairs.values()):
            raise InputError(f"{source}: no two clips can trade sounds. Left out:\n{reasons(left_out)}")
        if test_share and not all(pairs.values()):
            raise InputError(f"{source}: too few classes or separate sources to hold out {test_share:g} of the clips")
        twins = _numbered(pairs, random)
        _write_videos(folder / "videos", twins, pool)
        write_rows(folder / "sources.json", map(_source_row, twins))
        files = {name: [row for twin in twins if twin.split == name for row in _rows(twin)] for name in pairs}
        return finish(folder, out, {name: rows for name, rows in files.items() if rows}, left_out, _notes(twins, pairs))


def _far_apart(clips: Sequence[Labelled], min_distance: float | None, embed: Embed) -> FarApart:
    if min_distance is None and all(clip.kind for clip in clips):
        return lambda classes: ~np.eye(len(classes), dtype=bool)
    meanings = Meanings.of((clip.meaning for clip in clips), embed)
    least = CAPTION_DISTANCE if min_distance is None else min_distance
    return lambda texts: meanings.distances(texts, texts) >= least


def _usable(clips: Sequence[Labelled], pool: Pool, left_out: list[LeftOut]) -> list[Usable]:
    prepared = on_all_cores(pool, "Reading clips", prepare, list(dict.fromkeys(clip.path for clip in clips)))
    usable = []
    for clip in clips:
        if isinstance(media := prepared[clip.path], str):
            left_out.append(LeftOut(clip.name, media.removeprefix(f"{clip.path}: ")))
        else:
            usable.append(Usable(clip, media))
    return usable


def _without_repeats(clips: Sequence[Usable], left_out: list[LeftOut]) -> list[Usable]:
    classes = defaultdict(set)
    for clip in clips:
        for track in clip.tracks:
            classes[track].add(clip.labelled.kind)
    meanings: dict[str, str] = {}
    kept: dict[tuple[str, str], Usable] = {}
    for clip in clips:
        meaning = clip.labelled.meaning
        if any(len(classes[track]) > 1 for track in clip.tracks):
            left_out.append(clip.left_out("the same picture or sound is listed under two classes"))
        elif clip.tracks in kept or any(meanings.get(track, meaning) != meaning for track in clip.tracks):
            left_out.append(clip.left_out("repeats another clip"))
        else:
            kept[clip.tracks] = clip
            meanings |= dict.fromkeys(clip.tracks, meaning)
    return list(kept.values())


def _pairs(
    clips: Sequence[Usable], far_apart: FarApart, random: Random, left_out: list[LeftOut]
) -> list[tuple[Usable, Usable]]:
    candidates = [
        Candidate(index, clip.labelled.meaning, clip.media.length, clip.media.audible_from)
        for index, clip in enumerate(clips)
    ]
    pairs = pair_up(candidates, far_apart, random)
    paired = {index for pair in pairs for index in pair}
    reason = "no clip left in its split is far enough in meaning, and long enough, to trade sounds with"
    left_out += [clip.left_out(reason) for index, clip in enumerate(clips) if index not in paired]
    return [(clips[first], clips[second]) for first, second in pairs]


def _numbered(pairs: dict[str, list[tuple[Usable, Usable]]], random: Random) -> list[Twin]:
    """Ids are drawn at random, so that they tell nothing and no name of the user's becomes a path."""
    count = 4 * sum(map(len, pairs.values()))
    ids = (f"{number:05d}" for number in random.sample(range(1, count + 1), count))
    twins = []
    for split, own in pairs.items():
        for pair in own:
            for picture, partner in (pair, pair[::-1]):
                agreeing, conflicting = next(ids), next(ids)
                twins.append(Twin(agreeing, conflicting, split, picture, partner, swapped=False))
                twins.append(Twin(conflicting, agreeing, split, picture, partner, swapped=True))
    return sorted(twins, key=lambda twin: twin.video)


def _write_videos(folder: Path, twins: Sequence[Twin], pool: Pool) -> None:
    folder.mkdir()
    remixes = [
        Remix(folder / f"{twin.video}{twin.picture.media.suffix}", twin.picture.media, twin.sound.media, twin.length)
        for twin in twins
    ]
    if failures := [error for error in on_all_cores(pool, "Writing clips", write_remix, remixes).values() if error]:
        raise InputError(f"{len(failures):,} clips could not be written, so none was kept:\n{first_few(failures)}")


def _rows(twin: Twin) -> Iterator[dict[str, str]]:
    own = twin.picture.labelled
    asked = own.meaning, twin.partner.labelled.meaning
    caption = None if twin.swapped else own.caption
    wordings = WORDINGS if own.kind else CAPTION_WORDINGS
    for row in clip_questions(twin.video, own.meaning, twin.sound.labelled.meaning, asked, caption, wordings):
        yield row | {"condition": "conflict" if twin.swapped else "agreement", "twin": twin.other}


def _source_row(twin: Twin) -> dict[str, object]:
    picture, sound = twin.picture.labelled, twin.sound.labelled
    return {
        **source_columns(twin.video, twin.other, picture.meaning, sound.meaning),
        "split": twin.split,
        "picture_clip": picture.name,
        "sound_clip": sound.name,
        "picture": picture.picture_credit or picture.source or picture.name,
        "sound": sound.sound_credit or sound.source or sound.name,
    }


def _notes(twins: Sequence[Twin], pairs: dict[str, list[tuple[Usable, Usable]]]) -> list[str]:
    notes = [f"The split {name} has no pair of clips, and so no file." for name, own in pairs.items() if not own]
    if short := sum(twin.picture.media.picture_length - twin.length > SLACK_SECONDS * SAMPLE_RATE for twin in twins):
        notes.append(f"In {short:,} clips the sound ends before the picture: a pair's sounds are cut to one length.")
    return [*notes, "AV Matching asks for the condition itself, so it is balanced only over both conditions."]
