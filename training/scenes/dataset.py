"""Writes a folder of clips with their questions and sources."""

from collections import defaultdict
from pathlib import Path

from avconflict.harness.datatools.output import write_rows
from avconflict.harness.datatools.wording import clip_questions, source_columns

from .mp4 import encode_silent_video, write_with_sound
from .pictures import FRAME_RATE, draw_frames
from .plan import Clip, Picture, plan_clips
from .sounds import SAMPLE_RATE, synthesize

DEMO_SEED = 1
TRAINING_SEED = 2
CAPTIONS = {
    "dog": "A dog walks to the {direction} and barks.",
    "car": "A car drives to the {direction} with its engine running.",
    "bell": "A bell swings back and forth and rings.",
    "bird": "A bird flies to the {direction} and chirps.",
    "rain": "Rain falls from a cloud and patters.",
    "clock": "A clock ticks as its hands turn.",
}


def write_demo(folder: Path) -> None:
    write_dataset(folder, scenes_per_class=8, seed=DEMO_SEED, conflicts=True)


def write_dataset(folder: Path, *, scenes_per_class: int, seed: int, conflicts: bool) -> None:
    """Write questions.json, sources.json and videos/<video_id>.mp4.

    With conflicts, each scene also gets a twin that plays another class, and every wording has as many Yes as No.
    Without them the one exception is the matching question, whose answer is then always Yes.
    """
    clips = plan_clips(scenes_per_class=scenes_per_class, seed=seed, conflicts=conflicts)
    _write_videos(folder / "videos", clips)
    write_rows(folder / "questions.json", (row for clip in clips for row in question_rows(clip)))
    write_rows(folder / "sources.json", map(source_row, clips))


def _write_videos(folder: Path, clips: list[Clip]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    clips_by_picture: dict[Picture, list[Clip]] = defaultdict(list)
    for clip in clips:
        clips_by_picture[clip.picture].append(clip)
    for picture, twins in clips_by_picture.items():
        silent_video = encode_silent_video(draw_frames(picture), FRAME_RATE)
        for clip in twins:
            write_with_sound(folder / f"{clip.video_id}.mp4", silent_video, synthesize(clip.sound), SAMPLE_RATE)


def question_rows(clip: Clip) -> list[dict[str, str]]:
    """Return the clip's questions in AVHBench's format."""
    seen, heard = clip.picture.kind, clip.sound.kind
    caption = None if clip.audio_swapped else CAPTIONS[seen].format(direction=clip.picture.direction)
    return clip_questions(clip.video_id, seen, heard, [seen, clip.foil], caption)


def source_row(clip: Clip) -> dict[str, str | bool | None]:
    return source_columns(clip.video_id, clip.twin_id, clip.picture.kind, clip.sound.kind)
