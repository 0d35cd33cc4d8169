"""Picture and sound on one clock, for fusions that align them."""

import numpy as np
from numpy.typing import NDArray

from avconflict.harness.media.clip import SAMPLE_RATE, Clip, Size


def timed_frames(clip: Clip, count: int, size: Size | None = None) -> NDArray[np.uint8]:
    """The frame on screen in the middle of each of `count` equal stretches of time."""
    video = clip.info.video
    assert video is not None
    middles = (np.arange(count) + 0.5) * video.seconds / count
    return clip.frames((np.searchsorted(video.times, middles + 1e-6) - 1).tolist(), size)


def timed_sound(clip: Clip) -> NDArray[np.int16]:
    """What plays while the picture does, if there is one, with silence where the track starts late or ends early."""
    if not clip.has_picture:
        return clip.sound()
    start, length = _span(clip)
    sound = np.pad(clip.sound(), (start, 0)) if start > 0 else clip.sound()[-start:]
    return np.pad(sound[:length], (0, max(0, length - len(sound))))


def timed_frames_key(clip: Clip, count: int) -> str:
    assert clip.info.video is not None
    return f"{clip.picture_key}/{count} timed/{hash((clip.info.video.times, clip.info.video.seconds))}"


def timed_sound_key(clip: Clip) -> str:
    return f"{clip.sound_key}/timed/{_span(clip) if clip.has_picture else 'whole'}"


def _span(clip: Clip) -> tuple[int, int]:
    """In samples: where the sound starts, and how long the picture lasts."""
    video, audio = clip.info.video, clip.info.audio
    assert video is not None
    return round((audio.starts_at if audio else 0) * SAMPLE_RATE), round(video.seconds * SAMPLE_RATE)
