"""A clip as files for another program, really muted or blanked. A track that does not change is copied as it is."""

import wave
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from numpy.typing import NDArray

from avconflict.harness.media.clip import SAMPLE_RATE, Clip
from avconflict.harness.media.container import audio_stream, open_media, video_stream
from avconflict.harness.replicas import MEDIA_SECONDS, time_limit

# Both MP4 and Matroska hold it, and old versions of FFmpeg read it.
LOSSLESS = "alac"
# vLLM takes decoded samples as they are: integers are not scaled, and interleaved channels are read as one.
FLOAT = "pcm_f32le"
BLACK_VIDEO_SIDE, BLACK_VIDEO_FPS = 112, 8


def wav_file(clip: Clip, folder: Path) -> Path:
    path = folder / "sound.wav"
    with time_limit(MEDIA_SECONDS), wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(clip.sound().tobytes())
    return path


def float_wav_file(clip: Clip, folder: Path) -> Path:
    path = folder / "sound.wav"
    with time_limit(MEDIA_SECONDS), av.open(str(path), "w") as output:
        output.mux(list(_encoded(output, FLOAT, clip.sound(), 0)))
    return path


def black_video_file(frames: int, folder: Path) -> Path:
    path = folder / "black.mp4"
    with av.open(str(path), "w") as output:
        output.mux(list(_black(output, frames, BLACK_VIDEO_FPS, BLACK_VIDEO_SIDE, BLACK_VIDEO_SIDE)))
    return path


def video_file(clip: Clip, folder: Path, *, drop_sound: bool = False, float_sound: bool = False) -> Path:
    """The picture with the clip's sound, from whichever file that comes, and with no other."""
    keeps_sound = clip.files.whole and not (clip.mute or drop_sound) and (not float_sound or _is_float(clip.path))
    if keeps_sound and not clip.blank:
        return clip.path.absolute()
    assert clip.files.picture and clip.info.video  # Clips are checked before a run.
    with_sound = clip.has_sound and not drop_sound
    with time_limit(MEDIA_SECONDS), open_media(clip.files.picture) as source:
        # Matroska takes the codecs that MP4 does not.
        path = folder / ("clip.mp4" if "mp4" in source.format.name else "clip.mkv")
        with av.open(str(path), "w") as output:
            picture = None if clip.blank else video_stream(source)
            sound = audio_stream(source) if keeps_sound else None
            track = clip.info.video
            made = [_black(output, track.frames, track.fps, track.width, track.height)] if clip.blank else []
            copies = {
                kept.index: output.add_stream_from_template(kept, opaque=True) for kept in (picture, sound) if kept
            }
            if with_sound and clip.mute:
                made.append(_encoded(output, "aac", clip.sound(), 0))
            elif with_sound and not keeps_sound and clip.info.audio:
                start = (picture.start_time or 0) * (picture.time_base or 0) if picture else 0
                first = round((start + max(0, clip.info.audio.starts_at)) * SAMPLE_RATE)
                made.append(_encoded(output, FLOAT if float_sound else LOSSLESS, clip.sound(), first))
            for packet in source.demux():
                if packet.size and packet.stream_index in copies:
                    packet.stream = copies[packet.stream_index]
                    if packet.pts is None:
                        packet.pts = packet.dts
                    output.mux(packet)
            for packets in made:
                output.mux(list(packets))
    return path


def _is_float(path: Path) -> bool:
    """Whether its sound decodes to one row of floats per channel. vLLM reads the first track, so there is no other."""
    with time_limit(MEDIA_SECONDS), open_media(path) as source:
        tracks = source.streams.audio
        return len(tracks) <= 1 and all(track.format and track.format.name == "fltp" for track in tracks)


def _black(output: OutputContainer, frames: int, fps: float, width: int, height: int) -> Iterator[av.Packet]:
    """Adds the stream now and encodes later, since all streams must exist before the first packet."""
    rate = Fraction(fps).limit_denominator(1001)
    stream = output.add_stream("libx264", rate=rate, options={"preset": "ultrafast", "threads": "1"})
    assert isinstance(stream, av.VideoStream)
    stream.width, stream.height = width, height
    stream.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
    pixels = np.zeros((height, width, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(format=stream.pix_fmt)

    def packets() -> Iterator[av.Packet]:
        for index in range(frames):
            frame.pts = index
            yield from stream.encode(frame)
        yield from stream.encode(None)

    return packets()


def _encoded(output: OutputContainer, codec: str, sound: NDArray[np.int16], start: int) -> Iterator[av.Packet]:
    stream = output.add_stream(codec, rate=SAMPLE_RATE, layout="mono")
    assert isinstance(stream, av.AudioStream)
    frame = av.AudioFrame.from_ndarray(sound[None], format="s16p", layout="mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, start
    return (packet for part in (frame, None) for packet in stream.encode(part))
