"""AVHBench's questions, asked about a clip whose picture and sound are known."""

from collections.abc import Iterable, Mapping

from ..data.questions import CAPTION_TASK, MATCHING_TASK, SIGHT_TASK, SOUND_TASK
from ..data.reading import NO, YES

MATCHING_QUESTION = "Are the contexts of audio and visual content matching?"
CAPTION_QUESTION = "Describe what you see and hear in a single sentence."
WORDINGS = {SOUND_TASK: "Is the {} making sound in the audio?", SIGHT_TASK: "Is the {} visible in the video?"}
CAPTION_WORDINGS = {
    SOUND_TASK: 'Does what you hear fit the description "{}"?',
    SIGHT_TASK: 'Does what you see fit the description "{}"?',
}


def clip_questions(
    video: str, seen: str, heard: str, asked: Iterable[str], caption: str | None, wordings: Mapping[str, str] = WORDINGS
) -> list[dict[str, str]]:
    """Whether each of `asked` is heard and is seen, whether the two senses match, and for the caption if any."""
    # Sorted, so that a question's position does not give its answer away.
    names = sorted(asked)
    rows = [
        (task, wordings[task].format(name), YES if name == present else NO)
        for task, present in ((SOUND_TASK, heard), (SIGHT_TASK, seen))
        for name in names
    ]
    rows.append((MATCHING_TASK, MATCHING_QUESTION, YES if seen == heard else NO))
    if caption:
        rows.append((CAPTION_TASK, CAPTION_QUESTION, caption))
    return [{"video_id": video, "task": task, "text": text, "label": label} for task, text, label in rows]


def source_columns(video: str, twin: str | None, seen: str, heard: str) -> dict[str, str | bool | None]:
    return {
        "video_id": video,
        "audio_swapped": seen != heard,
        "same_picture_as": twin,
        "picture_class": seen,
        "sound_class": heard,
    }


def thing_asked_about(task: str, text: str) -> str | None:
    """The X of "Is the X visible in the video?", or None for another wording."""
    before, slot, after = WORDINGS.get(task, "").partition("{}")
    return text[len(before) : -len(after)] if slot and text.startswith(before) and text.endswith(after) else None
