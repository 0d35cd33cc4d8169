"""A clip as files for another program, really perturbed or mended."""

import wave
from pathlib import Path
from typing import cast

import av

from ..compute.replicas import time_limit
from .clip import SAMPLE_RATE, Clip, PerturbedClip
from .clip_files import ClipFiles
from .container import open_media
from .copies import LOSSLESS, black, encoded, write_copy

# vLLM takes decoded samples as they are: integers are not scaled, and interleaved channels are read as one.
FLOAT, AAC = "pcm_f32le", "aac"
BLACK_VIDEO_SIDE, BLACK_VIDEO_FPS = 112, 8


def wav_file(clip: Clip, folder: Path) -> Path:
    path = folder / "sound.wav"
    with time_limit(clip.files.patience), wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(clip.sound().tobytes())
    return path


def float_wav_file(clip: Clip, folder: Path) -> Path:
    path = folder / "sound.wav"
    with time_limit(clip.files.patience), av.open(str(path), "w") as output:
        output.mux(list(encoded(output, FLOAT, clip.sound(), 0)))
    return path


def black_video_file(frames: int, folder: Path) -> Path:
    path = folder / "black.mp4"
    with av.open(str(path), "w") as output:
        output.mux(list(black(output, frames, BLACK_VIDEO_FPS, BLACK_VIDEO_SIDE, BLACK_VIDEO_SIDE)))
    return path


def video_file(clip: Clip, folder: Path, *, drop_sound: bool = False, server_codec: str | None = None) -> Path:
    """The picture with the clip's sound, from whichever file that comes, and with no other.

    For a server, FLOAT gives the samples that a local model hears. AAC keeps any track that servers read alike.
    """
    video, audio = clip.info.video, clip.info.audio
    keeps_sound = (
        (whole := clip.files.whole)
        and not (clip.mute or clip.changes_sound or drop_sound or (audio and audio.mends))
        and (not server_codec or (server_codec == AAC and _is_float(whole)))
    )
    assert clip.files.picture and video  # Clips are checked before a run.
    if keeps_sound and not (clip.blank or clip.changes_frames or video.hdr):
        return clip.files.picture.absolute()
    with time_limit(clip.files.patience):
        rewrites_sound = clip.has_sound and not (drop_sound or keeps_sound) and (clip.mute or audio)
        sound = clip.sound() if rewrites_sound else None
        codec = server_codec or (AAC if clip.mute and not clip.changes_sound else LOSSLESS)
        given = None if clip.mute or drop_sound else audio
        frames = cast(PerturbedClip, clip).changed_frames(range(video.frames)) if clip.changes_frames else None
        blank = clip.blank and not frames
        return write_copy(clip.files.picture, folder, video, given, sound, codec=codec, blank=blank, frames=frames)


def _is_float(path: Path) -> bool:
    """Whether its sound decodes to one row of floats per channel. vLLM reads the first track, so there is no other."""
    with time_limit(ClipFiles.of(path).patience), open_media(path) as source:
        tracks = source.streams.audio
        decoders = (track.codec_context for track in tracks)
        return len(tracks) <= 1 and all(own and own.format and own.format.name == "fltp" for own in decoders)
