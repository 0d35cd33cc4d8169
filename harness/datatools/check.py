"""Finds what would make scores on a question file mislead."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, filterfalse
from pathlib import Path

from ..data.datasets import Dataset
from ..data.questions import Question
from ..media.clip_files import ClipFiles
from .contents import Contents, examine
from .cores import on_all_cores, open_cores
from .skew import Skew, comparable

Examined = Mapping[Path, Contents | str]
Tracks = dict[str, tuple[str | None, str | None]]
"""The fingerprints of picture and sound, for each clip that could be read."""


@dataclass(frozen=True)
class Repeat:
    video: str
    text: str
    labels: list[str]
    contradictory: bool


@dataclass(frozen=True)
class MediaFindings:
    files: int
    decoded: int
    problems: list[str]
    notes: dict[str, list[str]]
    """The usable files that have each oddity."""


@dataclass(frozen=True)
class FileFindings:
    path: str
    rows: int
    clips: int
    skew: Skew
    repeats: list[Repeat]
    stray_label: str | None
    media: MediaFindings | None


@dataclass(frozen=True)
class Overlap:
    """What of `path` is also in `other`."""

    path: str
    other: str
    rows: int
    shared_rows: int
    shared_clips: list[str]
    shared_pictures: list[str] | None
    """Clips whose picture is in `other` under any id. None unless media of both were decoded."""
    shared_sounds: list[str] | None

    @property
    def found(self) -> bool:
        return bool(self.shared_clips or self.shared_pictures or self.shared_sounds)


@dataclass(frozen=True)
class Findings:
    files: list[FileFindings]
    overlaps: list[Overlap]

    @property
    def faults(self) -> list[str]:
        found = {
            "repeated questions": any(file.repeats for file in self.files),
            "a mistyped label": any(file.stray_label for file in self.files),
            "unusable media": any(file.media and file.media.problems for file in self.files),
            "overlap": any(overlap.found for overlap in self.overlaps),
        }
        return [fault for fault, is_found in found.items() if is_found]


def check(datasets: Sequence[Dataset], *, media: bool = True) -> Findings:
    clips = [
        {video: dataset.clip_files(video) for video in sorted({q.video for q in dataset.questions})} if media else {}
        for dataset in datasets
    ]
    examined = _examine_all({path for own in clips for files in own.values() for path in files.paths})
    files = [
        FileFindings(
            str(dataset.path),
            len(dataset.questions),
            len({question.video for question in dataset.questions}),
            Skew.of(dataset.questions),
            _repeats(dataset.questions),
            dataset.stray_label or dataset.choice_fault,
            _media_findings(own, examined) if media else None,
        )
        for dataset, own in zip(datasets, clips, strict=True)
    ]
    with_tracks = [(dataset, _tracks(own, examined)) for dataset, own in zip(datasets, clips, strict=True)]
    # The smaller file is the one that an overlap spoils most.
    with_tracks.sort(key=lambda entry: len(entry[0].questions))
    return Findings(files, [_overlap(*smaller, *larger) for smaller, larger in combinations(with_tracks, 2)])


def _key(question: Question) -> tuple[str, str]:
    return question.video, comparable("\n".join([question.text, *question.options]))


def _repeats(questions: Sequence[Question]) -> list[Repeat]:
    groups = defaultdict(list)
    for question in questions:
        # A clip may have several reference captions.
        groups[_key(question), comparable(question.label) if question.is_caption else None].append(question)
    repeats = [
        Repeat(rows[0].video, rows[0].text, sorted(q.label for q in rows), len({comparable(q.label) for q in rows}) > 1)
        for rows in groups.values()
        if len(rows) > 1
    ]
    return sorted(repeats, key=lambda repeat: not repeat.contradictory)


def _examine_all(paths: set[Path]) -> Examined:
    """Leaves out the files whose folder is missing."""
    folders = set(filter(os.path.isdir, {path.parent for path in paths}))
    with open_cores() as pool:
        return on_all_cores(pool, "Decoding clips", examine, sorted(path for path in paths if path.parent in folders))


def _media_findings(clips: Mapping[str, ClipFiles], examined: Examined) -> MediaFindings:
    pictures, sounds = {files.picture for files in clips.values()}, {files.sound for files in clips.values()}
    paths = sorted(path for path in pictures | sounds if path)
    missing_folders: dict[Path, int] = defaultdict(int)
    problems, notes = [], defaultdict(list)
    for path in paths:
        contents = examined.get(path)
        if contents is None:
            missing_folders[next(filterfalse(os.path.isdir, reversed(path.parents)))] += 1
        elif isinstance(contents, str):
            problems.append(contents)
        elif lack := contents.lack(picture=path in pictures, sound=path in sounds):
            problems.append(f"{path}: {lack}")
        elif path in pictures and path in sounds:
            for note in contents.notes:
                notes[note].append(str(path))
    folders = [f"{folder}: no such folder, so {count:,} files are missing" for folder, count in missing_folders.items()]
    decoded = sum(isinstance(examined.get(path), Contents) for path in paths)
    return MediaFindings(len(paths), decoded, folders + problems, dict(notes))


def _tracks(clips: Mapping[str, ClipFiles], examined: Examined) -> Tracks:
    def contents(path: Path | None) -> Contents | None:
        found = examined.get(path) if path else None
        return found if isinstance(found, Contents) else None

    tracks: Tracks = {}
    for video, files in clips.items():
        picture, sound = contents(files.picture), contents(files.sound)
        if picture or sound:
            tracks[video] = picture.picture if picture else None, sound.sound if sound and not sound.silent else None
    return tracks


def _overlap(dataset: Dataset, tracks: Tracks, other: Dataset, other_tracks: Tracks) -> Overlap:
    """Clips are the same by their content where both are at hand, and otherwise by their id."""
    their_ids = {question.video for question in other.questions}
    by_content = defaultdict(list)
    for video, pair in other_tracks.items():
        by_content[pair].append(video)
    same: dict[str, list[str]] = {}
    for video in sorted({question.video for question in dataset.questions}):
        by_id = [video] if video in their_ids and not (video in tracks and video in other_tracks) else []
        if matches := by_id + (by_content.get(tracks[video], []) if video in tracks else []):
            same[video] = matches
    theirs = set(map(_key, other.questions))
    rows = sum(
        any((match, text) in theirs for match in same.get(video, [])) for video, text in map(_key, dataset.questions)
    )

    def sharing(sense: int) -> list[str] | None:
        known = {pair[sense] for pair in other_tracks.values()} - {None}
        return [video for video, pair in tracks.items() if pair[sense] in known] if tracks and other_tracks else None

    return Overlap(str(dataset.path), str(other.path), len(dataset.questions), rows, list(same), sharing(0), sharing(1))
