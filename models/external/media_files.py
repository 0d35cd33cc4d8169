"""A clip as files for another program, really muted or blanked. A track that does not change is copied as it is."""

import wave
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer

from avconflict.harness.media.clip import SAMPLE_RATE, Clip
from avconflict.harness.media.container import audio_stream, open_media, video_stream
from avconflict.harness.media.probe import VideoTrack
from avconflict.harness.replicas import MEDIA_SECONDS, time_limit


def wav_file(clip: Clip, folder: Path) -> Path:
    path = folder / "sound.wav"
    with time_limit(MEDIA_SECONDS), wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(clip.sound().tobytes())
    return path


def video_file(clip: Clip, folder: Path, *, drop_sound: bool = False) -> Path:
    if not (clip.mute or clip.blank or drop_sound):
        return clip.path.absolute()
    assert clip.info.video is not None  # Clips are checked before a run.
    with time_limit(MEDIA_SECONDS), open_media(clip.path) as source:
        # Matroska takes the codecs that MP4 does not.
        path = folder / ("clip.mp4" if "mp4" in source.format.name else "clip.mkv")
        with av.open(str(path), "w") as output:
            picture = None if clip.blank else video_stream(source)
            sound = None if clip.mute or drop_sound else audio_stream(source)
            made = [_black(output, clip.info.video)] if clip.blank else []
            copies = {
                kept.index: output.add_stream_from_template(kept, opaque=True) for kept in (picture, sound) if kept
            }
            if clip.mute and not drop_sound:
                made.append(_silence(output, len(clip.sound())))
            for packet in source.demux():
                if packet.size and packet.stream_index in copies:
                    packet.stream = copies[packet.stream_index]
                    if packet.pts is None:
                        packet.pts = packet.dts
                    output.mux(packet)
            for packets in made:
                output.mux(list(packets))
    return path


def _black(output: OutputContainer, track: VideoTrack) -> Iterator[av.Packet]:
    """Adds the stream now and encodes later, since all streams must exist before the first packet."""
    rate = Fraction(track.fps).limit_denominator(1001)
    stream = output.add_stream("libx264", rate=rate, options={"preset": "ultrafast", "threads": "1"})
    assert isinstance(stream, av.VideoStream)
    stream.width, stream.height = track.width, track.height
    stream.pix_fmt = "yuv444p" if track.width % 2 or track.height % 2 else "yuv420p"
    pixels = np.zeros((track.height, track.width, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(format=stream.pix_fmt)

    def packets() -> Iterator[av.Packet]:
        for index in range(track.frames):
            frame.pts = index
            yield from stream.encode(frame)
        yield from stream.encode(None)

    return packets()


def _silence(output: OutputContainer, samples: int) -> Iterator[av.Packet]:
    stream = output.add_stream("aac", rate=SAMPLE_RATE, layout="mono")
    assert isinstance(stream, av.AudioStream)
    frame = av.AudioFrame.from_ndarray(np.zeros((1, samples), np.float32), format="fltp", layout="mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    return (packet for part in (frame, None) for packet in stream.encode(part))
