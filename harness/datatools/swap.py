"""Builds a conflict benchmark: every picture twice, once with its own sound and once with its partner's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from ..base.errors import InputError, first_few
from ..base.text import quoted
from ..compute.pool import Pool
from ..data.questions import SIGHT_TASK, SOUND_TASK
from ..data.senses import SOURCES_FILE
from ..media.clip import SAMPLE_RATE
from ..media.inspection import SLACK_SECONDS
from .cores import on_all_cores, open_cores
from .labelled import Labelled, LeftOut, read_labelled
from .meanings import Embed
from .names import alike_classes, with_names, with_near_classes_joined
from .outcome import Built, finish, reasons
from .output import new_folder, write_rows
from .partners import Pair, Partners
from .remix import Remix, prepare, write_remix
from .splits import Usable, drawn_splits, stated_splits, with_recordings
from .templates import Templates, sample_questions, templates_for
from .wording import WORDINGS, clip_questions, source_columns, worded


@dataclass(frozen=True)
class Twin:
    """One clip of the benchmark."""

    video: str
    other: str
    split: str
    picture: Usable
    partner: Usable
    swapped: bool
    wordings: Mapping[str, str]
    """The same for all four clips of a pair, which keeps each wording balanced."""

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
    names: Path | None = None,
    ask: Sequence[str] = (),
    seed: int = 0,
    preview: Callable[[str], None] = lambda text: None,
) -> Built:
    """`embed` is called only for captions, or with a `min_distance`. `preview` gets a text before any clip is read."""
    labelled, left_out = read_labelled(source, videos)
    by_class, has_labels = any(clip.kind for clip in labelled), any(clip.meaning for clip in labelled)
    if not labelled:
        raise InputError(_no_pairs(source, left_out))
    if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{out}: is inside {source}, where it would be taken for a class")
    if test_share is not None and any(clip.split for clip in labelled):
        raise InputError(f"{source}: already has splits, so --test-share cannot be used")
    if names and not by_class:
        raise InputError(f"{source}: has no classes, so --names cannot be used")
    if min_distance is not None and not has_labels:
        raise InputError(f"{source}: has no labels, so --min-distance cannot be used")
    alike: dict[str, set[str]] = {}
    warnings = []
    if by_class:
        labelled, joined = with_near_classes_joined(with_names(labelled, names) if names else labelled)
        alike, kept_apart = alike_classes(labelled)
        warnings = joined + kept_apart
    templates, random = templates_for(labelled, ask), Random(seed)
    with new_folder(out) as folder, open_cores() as pool:
        preview("\n".join([sample_questions(labelled, templates), *warnings, ""]))
        partners = Partners(labelled, alike, min_distance, embed)
        usable = _without_repeats(_usable(labelled, pool, left_out), left_out)
        splits = _splits(usable, test_share, random, left_out, has_labels=has_labels)
        pairs: dict[str, list[Pair]] = {}
        for name, clips in splits.items():
            pairs[name], alone = partners.pair(clips, pool, random)
            left_out += alone
        recordings = _recordings_note([clip for own in splits.values() for clip in own if clip.recording])
        if not any(pairs.values()):
            raise InputError("\n".join([_no_pairs(source, left_out), *recordings]))
        if test_share and not all(pairs.values()):
            raise InputError(f"{source}: too few classes or separate sources to hold out {test_share:g} of the clips")
        twins = _numbered(pairs, templates, random)
        _write_videos(folder / "videos", twins, pool)
        write_rows(folder / SOURCES_FILE, (_source_row(twin, partners.min_distance) for twin in twins))
        files = {name: [row for twin in twins if twin.split == name for row in _rows(twin)] for name in pairs}
        notes = partners.notes([pair for own in pairs.values() for pair in own])
        notes += recordings + _notes(twins, pairs)
        return finish(folder, out, {name: rows for name, rows in files.items() if rows}, left_out, notes)


def _no_pairs(source: Path, left_out: Sequence[LeftOut]) -> str:
    return f"{source}: no two clips can trade sounds. Left out:\n{reasons(left_out)}"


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


def _splits(
    clips: Sequence[Usable], test_share: float | None, random: Random, left_out: list[LeftOut], *, has_labels: bool
) -> dict[str, list[Usable]]:
    if test_share:
        return drawn_splits(clips if has_labels else with_recordings(clips), test_share, random)
    # Names are only a sign of a recording, so they take no clip out of the split that the user put it in.
    splits, crossing = stated_splits(clips)
    left_out += crossing
    return splits if has_labels else {name: with_recordings(own) for name, own in splits.items()}


def _numbered(pairs: dict[str, list[Pair]], templates: Templates, random: Random) -> list[Twin]:
    """Ids are drawn at random, so that they tell nothing and no name of the user's becomes a path."""
    count = 4 * sum(map(len, pairs.values()))
    ids = (f"{number:05d}" for number in random.sample(range(1, count + 1), count))
    twins = []
    for split, own in pairs.items():
        for pair in own:
            wordings = {task: random.choice(choices) for task, choices in templates.items()}
            for picture, partner in (pair, pair[::-1]):
                agreeing, conflicting = next(ids), next(ids)
                twins.append(Twin(agreeing, conflicting, split, picture, partner, swapped=False, wordings=wordings))
                twins.append(Twin(conflicting, agreeing, split, picture, partner, swapped=True, wordings=wordings))
    return sorted(twins, key=lambda twin: twin.video)


def _write_videos(folder: Path, twins: Sequence[Twin], pool: Pool) -> None:
    folder.mkdir()
    remixes = [
        Remix(folder / f"{twin.video}{twin.picture.media.suffix}", twin.picture.media, twin.sound.media, twin.length)
        for twin in twins
    ]
    written = on_all_cores(pool, "Writing clips", write_remix, remixes, Remix.files)
    if failures := [error for error in written.values() if error]:
        raise InputError(f"{len(failures):,} clips could not be written, so none was kept:\n{first_few(failures)}")


def _rows(twin: Twin) -> Iterator[dict[str, str]]:
    both = [clip.labelled for clip in (twin.picture, twin.partner) if clip.labelled.meaning]
    asked = [clip.meaning for clip in both]
    names = {(task, clip.meaning): clip.called(task) for task in WORDINGS for clip in both}
    caption = None if twin.swapped else twin.picture.labelled.caption
    for row in clip_questions(twin.video, twin.picture.kind, twin.sound.kind, asked, caption, twin.wordings, names):
        yield row | {"condition": "conflict" if twin.swapped else "agreement", "twin": twin.other}


def _source_row(twin: Twin, min_distance: float | None) -> dict[str, object]:
    picture, sound = twin.picture.labelled, twin.sound.labelled
    if picture.meaning:
        known: dict[str, object] = {
            "picture_question": worded(twin.wordings[SIGHT_TASK], picture.called(SIGHT_TASK)),
            "sound_question": worded(twin.wordings[SOUND_TASK], sound.called(SOUND_TASK)),
        }
    else:
        recordings = {"picture_recording": twin.picture.recording, "sound_recording": twin.sound.recording}
        known = {"picture_class": None, "sound_class": None, **recordings}
    return {
        **source_columns(twin.video, twin.other, twin.picture.kind, twin.sound.kind),
        **known,
        **({} if min_distance is None else {"min_distance": min_distance}),
        "split": twin.split,
        "picture_clip": picture.name,
        "sound_clip": sound.name,
        "picture": picture.picture_credit or picture.source or picture.name,
        "sound": sound.sound_credit or sound.source or sound.name,
    }


def _recordings_note(clips: Sequence[Usable]) -> list[str]:
    if not clips:
        return []
    sizes = Counter(clip.kind for clip in clips)
    [(first, most)] = sizes.most_common(1)
    found = f"the {len(clips):,} clips are from {len(sizes):,} recording{'s' * (len(sizes) > 1)}"
    found += f"; the largest has {most:,} clips, such as {quoted(first)}" * (most > 1)
    if any(clip.labelled.source for clip in clips):
        return [f"By the table's sources and by equal tracks, {found}."]
    advice = "If that is wrong, list them in a table with the columns `video` and `source`."
    return [f"By their names and by equal tracks, {found}. {advice}"]


def _notes(twins: Sequence[Twin], pairs: dict[str, list[Pair]]) -> list[str]:
    notes = [f"The split {name} has no pair of clips, and so no file." for name, own in pairs.items() if not own]
    if short := sum(twin.picture.media.picture_length - twin.length > SLACK_SECONDS * SAMPLE_RATE for twin in twins):
        notes.append(f"In {short:,} clips the sound ends before the picture: a pair's sounds are cut to one length.")
    return [*notes, "AV Matching asks for the condition itself, so it is balanced only over both conditions."]
