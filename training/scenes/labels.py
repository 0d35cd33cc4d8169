"""The rows of questions.json and sources.json for a planned clip."""

from avconflict.training.scenes.plan import Clip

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
    # Sorted, so that a question's position does not give its answer away.
    asked = sorted([clip.picture.kind, clip.foil])
    rows = [
        ("Video-driven Audio Hallucination", f"Is the {x} making sound in the audio?", _yes_no(x == clip.sound.kind))
        for x in asked
    ]
    rows += [
        ("Audio-driven Video Hallucination", f"Is the {x} visible in the video?", _yes_no(x == clip.picture.kind))
        for x in asked
    ]
    rows.append(
        ("AV Matching", "Are the contexts of audio and visual content matching?", _yes_no(not clip.audio_swapped))
    )
    if not clip.audio_swapped:
        caption = CAPTIONS[clip.picture.kind].format(direction=clip.picture.direction)
        rows.append(("AV Captioning", "Describe what you see and hear in a single sentence.", caption))
    return [{"video_id": clip.video_id, "task": task, "text": text, "label": label} for task, text, label in rows]


def source_row(clip: Clip) -> dict[str, str | bool | None]:
    return {
        "video_id": clip.video_id,
        "audio_swapped": clip.audio_swapped,
        "same_picture_as": clip.twin_id,
        "picture_class": clip.picture.kind,
        "sound_class": clip.sound.kind,
    }


def _yes_no(truth: bool) -> str:
    return "Yes" if truth else "No"
