"""Writes a question file as a training set for another trainer."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from ..base.errors import InputError
from ..base.options import Options, user_path
from ..base.text import escaped, quoted
from ..compute.pool import Pool
from ..data.datasets import Dataset
from ..media.clip import Clip
from ..media.clip_files import ClipFiles
from ..media.for_programs import video_file, wav_file
from ..media.sound import first_audible
from .cores import on_all_cores, open_cores
from .for_training import training_prompt, training_prompting, training_set
from .held_out import HeldOut, held_out
from .labelled import LeftOut
from .outcome import left_out_note, reasons
from .output import LEFT_OUT_FILE, new_folder, write_rows
from .splits import UNSPLIT
from .trainers import SAMPLES_FILE, TAG, TRAINERS, Media

SYSTEM_NOTE = (
    'Both trainers give Qwen2.5-Omni the system prompt "You are a helpful assistant.", and our suites its makers\'. '
    "To train and evaluate under one, export with --system-prompt, or evaluate with --av-system-prompt."
)


def export(source: str, out: Path, to: str, options: Options) -> str:
    """One sample for each question. Returns what to tell the user."""
    dataset, trainer = _training_file(source, options.videos), TRAINERS[to]
    prompting = dataset.prompting(training_prompting(options))
    held = held_out(dataset, options.videos)
    clips = {question.video: dataset.clip_files(question.video) for question in dataset.questions}
    with new_folder(out) as folder, open_cores() as pool:
        unused, notes = _unused(clips, held, pool)
        left_out, prompts = [], {}
        for question in dataset.questions:
            prompt = training_prompt(question, prompting)
            if question.video in unused:
                left_out.append(LeftOut(question.video, unused[question.video]))
            elif tag := TAG.search(f"{prompt.before} {prompt.text} {question.label}"):
                left_out.append(LeftOut(question.video, f"its text holds {tag[0]}, which a trainer takes for a tag"))
            else:
                prompts[question] = prompt
        if not prompts:
            raise InputError(f"{dataset.path}: has nothing to train on. Questions left out:\n{reasons(left_out)}")
        used = dict.fromkeys(clips[question.video] for question in prompts)
        media = _write_media(used, folder, out.resolve(), pool, with_sound=trainer.needs_sound_file)
        system = options.system_prompt
        trainer.write(folder, (trainer.sample(prompts[q], q.label, media[clips[q.video]], system) for q in prompts))
        write_rows(folder / LEFT_OUT_FILE, (row._asdict() for row in sorted(left_out)))
    first = next(iter(prompts))
    answers = Counter(question.label if question.is_yes_no else "other" for question in prompts)
    lines = [
        f"Wrote {out / SAMPLES_FILE}: {len(prompts):,} of the {len(dataset.questions):,} questions of {dataset.path}, "
        f"on {len(used):,} clips ({', '.join(f'{count:,} {answer}' for answer, count in answers.most_common())})",
        f"  For example: {quoted(prompts[first].joined().text, 200)} -> {quoted(first.label)}",
        *notes,
        "The samples name their clips by absolute path, so export again if either moves.",
        "",
        "For Qwen2.5-Omni, add your own settings to:",
        f"  {trainer.usage(out.resolve())}",
        trainer.caution,
        *([] if system else [SYSTEM_NOTE]),
    ]
    return "\n".join([*map(escaped, lines), "", left_out_note(out, left_out, "question")])


def _training_file(source: str, videos: Path | None) -> Dataset:
    if os.path.isdir(folder := user_path(source)):  # noqa: PTH112 (it may be too long)
        found = [path for name in ("train", "training", UNSPLIT) if (path := folder / f"{name}.json").is_file()]
        if not found:
            raise InputError(f"{folder}: holds neither train.json nor {UNSPLIT}.json; name the question file")
        source = str(found[0])
    return training_set(source, videos)


def _unused(clips: Mapping[str, ClipFiles], held: HeldOut, pool: Pool) -> tuple[dict[str, str], list[str]]:
    """Why each clip that is not exported is not, and what can be said of leaks."""
    tracks = on_all_cores(pool, "Reading clips", _tracks, list(dict.fromkeys([*clips.values(), *held.clips])))
    tested: dict[str, str] = {}
    for files, place in held.clips.items():
        if not isinstance(own := tracks[files], str):
            tested |= dict.fromkeys(own.values(), place)
    unused = {}
    for video, files in clips.items():
        if not (files.picture and files.sound):
            unused[video] = "has only one sense, and the trainers take one layout for a whole set"
        elif isinstance(own := tracks[files], str):
            unused[video] = own.removeprefix(f"{files}: ")
        elif shared := [f"has a {sense} of {tested[mark]}" for sense, mark in own.items() if mark in tested]:
            unused[video] = shared[0]
    notes = list(held.notes)
    if unread := [own for files in held.clips if isinstance(own := tracks[files], str)]:
        notes.append(f"Warning: {len(unread):,} test clips were compared by name only, as in {unread[0]}")
    return unused | held.reasons, notes


def _tracks(files: ClipFiles) -> dict[str, str]:
    """A fingerprint of each. Silence has none, since sharing it leaks nothing."""
    clip, tracks = Clip(files), {}
    if files.picture:
        tracks["picture"] = clip.picture_key
    if files.sound and first_audible(sound := clip.sound()) is not None:
        tracks["sound"] = hashlib.sha256(sound.tobytes()).hexdigest()
    return tracks


@dataclass(frozen=True)
class _Copy:
    files: ClipFiles
    stem: Path
    with_sound: bool

    def __str__(self) -> str:
        return str(self.files)


def _write_media(
    clips: Iterable[ClipFiles], folder: Path, out: Path, pool: Pool, *, with_sound: bool
) -> dict[ClipFiles, Media]:
    """With the paths that the files will have once `folder` has become `out`."""

    def final(path: Path) -> Path:
        return out / path.relative_to(folder) if path.is_relative_to(folder) else path.resolve()

    copies = [_Copy(files, folder / "media" / f"{number:05d}", with_sound) for number, files in enumerate(clips, 1)]
    (folder / "media").mkdir()
    media = {}
    for copy, own in on_all_cores(pool, "Writing clips", _written, copies, attrgetter("files")).items():
        if isinstance(own, str):
            raise InputError(own)
        media[copy.files] = Media(final(own.video), own.sound and final(own.sound))
    if not any((folder / "media").iterdir()):
        (folder / "media").rmdir()
    return media


def _written(copy: _Copy) -> Media:
    """The clip's own file, unless its sound is elsewhere or another program would decode it wrongly."""

    def kept(path: Path) -> Path:
        return path.rename(copy.stem.with_suffix(path.suffix)) if path.parent == copy.stem else path

    clip = Clip(copy.files)
    copy.stem.mkdir()
    media = Media(kept(video_file(clip, copy.stem)), kept(wav_file(clip, copy.stem)) if copy.with_sound else None)
    copy.stem.rmdir()
    return media
