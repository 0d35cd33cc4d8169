"""The rows of questions.json and sources.json for a planned clip."""

from avconflict.harness.datatools.wording import clip_questions, source_columns

from .plan import Clip

CAPTIONS = {
    "dog": "A dog walks to the {direction} and barks.",
    "car": "A car drives to the {direction} with its engine running.",
    "bell": "A bell swings back and forth and rings.",
    "bird": "A bird flies to the {direction} and chirps.",
    "rain": "Rain falls from a cloud and patters.",
    "clock": "A clock ticks as its hands turn.",
}


def question_rows(clip: Clip) -> list[dict[str, str]]:
    """Return the clip's questions in AVHBench's format."""
    seen, heard = clip.picture.kind, clip.sound.kind
    caption = None if clip.audio_swapped else CAPTIONS[seen].format(direction=clip.picture.direction)
    return clip_questions(clip.video_id, seen, heard, [seen, clip.foil], caption)


def source_row(clip: Clip) -> dict[str, str | bool | None]:
    return source_columns(clip.video_id, clip.twin_id, clip.picture.kind, clip.sound.kind)
