"""Decodes chosen frames, or the whole sound, of a file that has been probed.

Damage that a decoder notices is an error. Codecs carry no checksums, so altered bytes that still parse go unseen.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, dropwhile, groupby
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray

from ..base.errors import InputError
from .container import MediaError, filled, intact, open_media, video_stream
from .hdr import tone_mapped
from .sound import decode_sound
from .tracks import AudioTrack, VideoTrack

# The fast conversion to RGB is a few levels too dark, which tone mapping would enlarge.
EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT

STRETCH_SECONDS = 30

Shrink = Callable[[NDArray[np.uint8]], NDArray[np.uint8]]
"""From one frame to what is kept of it. It may be sent to another process."""
Numbered = Iterator[tuple[int, NDArray[np.uint8]]]


class MissingFrame(MediaError):
    """It may yet be found without seeking."""


def gathered(frames: Numbered, indices: Sequence[int], track: VideoTrack, shrink: Shrink | None) -> NDArray[np.uint8]:
    """In the order of `indices`. Each is shrunk as it comes, so that only one is held at full size."""
    pictures = np.empty((0, track.height, track.width, 3), np.uint8)
    for index, frame in frames:
        picture = shrink(frame) if shrink else frame
        if not len(pictures):
            pictures = np.empty((len(indices), *picture.shape), np.uint8)
        pictures[np.equal(indices, index)] = picture
    return pictures


def each_frame(path: Path, track: VideoTrack, indices: Iterable[int]) -> Numbered:
    missing = set(indices)
    reformatter = VideoReformatter()
    with open_media(path) as container:
        stream = video_stream(container)
        if stream is None:
            raise MediaError(f"{path}: no video track")
        find = _find_by_timestamp if track.pts else _find_by_counting
        for index, frame in find(path, container, stream, track, sorted(missing)):
            yield index, _upright_rgb(frame, track, reformatter)
            missing.discard(index)
    if missing:
        raise MissingFrame(f"{path}: damaged (frame {min(missing)} is missing)")


def stretches(track: VideoTrack, indices: Iterable[int]) -> list[list[int]]:
    """The indices in order, in parts that can be decoded side by side with no frame decoded twice."""
    ordered = sorted(set(indices))
    if not track.pts:
        return [ordered]
    parts: list[list[int]] = []
    for _, (first, *rest) in groupby(ordered, partial(_keyframe_before, track)):
        if not parts or track.times[first] - track.times[parts[-1][0]] > STRETCH_SECONDS:
            parts.append([])
        parts[-1] += [first, *rest]
    return parts


def _keyframe_before(track: VideoTrack, index: int) -> int:
    return max(bisect_right(track.keyframes, track.pts[index], key=lambda keyframe: keyframe.pts) - 1, 0)


def _find_by_timestamp(
    path: Path, container: InputContainer, stream: av.VideoStream, track: VideoTrack, indices: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    for number, group in groupby(indices, partial(_keyframe_before, track)):
        keyframe = track.keyframes[number]
        wanted = {track.pts[index]: index for index in group}
        if number > 0:
            container.seek(max(keyframe.seek_to, track.keyframes[0].pts), stream=stream)
        packets = _packets_between(container.demux(stream), keyframe.pts, set(wanted))
        if _marks_unused_frames(stream):
            packets = _skipping_unused(stream, packets, set(wanted))
        # Under intra refresh a keyframe is no whole picture, and what is built on it after a seek may be wrong.
        is_whole = number == 0
        # Draining the decoder also checks the later frames that a picked B-frame was built from.
        for frame in intact(path, _decode(stream, chain(packets, [None]))):
            is_whole |= frame.pts == keyframe.pts and frame.pict_type == PictureType.I
            if is_whole and frame.pts in wanted:
                yield wanted[frame.pts], frame


def _packets_between(packets: Iterable[av.Packet], keyframe_pts: int, wanted: set[int]) -> Iterator[av.Packet]:
    """From the keyframe, which a seek may land before, to the last wanted packet."""
    for packet in dropwhile(lambda packet: packet.pts != keyframe_pts, packets):
        if packet.size:
            yield packet
            wanted.difference_update([packet.pts])
        if not wanted:
            return


def _marks_unused_frames(stream: av.VideoStream) -> bool:
    """Whether no frame is built from one marked as non-reference. In HEVC, a higher temporal layer may be."""
    decoder = stream.codec_context
    record = decoder.extradata or b""  # ISO/IEC 14496-15, 8.3.3.1: its version, and later numTemporalLayers
    has_one_layer = len(record) > 21 and record[0] == 1 and record[21] >> 3 & 7 == 1
    return decoder.name == "h264" or (decoder.name == "hevc" and has_one_layer)


def _skipping_unused(stream: av.VideoStream, packets: Iterable[av.Packet], wanted: set[int]) -> Iterator[av.Packet]:
    """The decoder has one thread, so it is done with each packet before the next is handed out."""
    for packet in packets:
        stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
        yield packet


def _find_by_counting(
    path: Path, container: InputContainer, stream: av.VideoStream, track: VideoTrack, indices: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    wanted = set(indices)
    packets = dropwhile(lambda packet: not packet.is_keyframe, filled(container.demux(stream)))
    count = 0
    # Decode to the end: only the total shows that no frame was dropped, shifting those after it.
    for frame in intact(path, _decode(stream, chain(packets, [None]))):
        if count in wanted:
            yield count, frame
        count += 1
    if count != track.frames:
        raise MediaError(f"{path}: damaged ({count} of {track.frames} frames can be decoded)")


def _decode(stream: av.VideoStream, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame]:
    return chain.from_iterable(map(stream.decode, packets))


def _upright_rgb(frame: av.VideoFrame, track: VideoTrack, reformatter: VideoReformatter) -> NDArray[np.uint8]:
    transpose, flip_rows, flip_columns = track.orientation
    # A stream that changes size midway is scaled to its first size, as the ffmpeg program does.
    width, height = (track.height, track.width) if transpose else (track.width, track.height)
    frame = reformatter.reformat(frame, width, height, "rgb24", interpolation=EXACT if track.hdr else None, threads=1)
    rgb = np.asarray(frame.to_ndarray(), np.uint8)
    if track.hdr:
        rgb = tone_mapped(rgb, track.hdr)
    if transpose:
        rgb = rgb.swapaxes(0, 1)
    return rgb[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]


def each_frame_by_decord(path: Path, track: VideoTrack, indices: Iterable[int]) -> Numbered:
    try:
        import decord
    except ImportError as error:
        raise InputError("The decord reader is not installed. Run in a clone: pip install '.[decord]'") from error
    # decord conceals damage, or hangs on it, so PyAV goes over the same frames first.
    checked = each_frame(path, track, indices)
    if track.hdr:  # decord cannot tone-map.
        yield from checked
        return
    intact_indices = [index for index, _ in checked]
    try:
        reader = decord.VideoReader(str(path.absolute()), num_threads=1)
        if len(reader) != track.frames:
            raise MediaError(f"{path}: decord finds {len(reader)} frames where {track.frames} are shown")
        for index in intact_indices:
            (picture,) = reader.get_batch([index]).asnumpy()
            if picture.shape != (track.height, track.width, 3):
                raise MediaError(f"{path}: decord gives frames of another size than {track.width}x{track.height}")
            yield index, picture
    except (decord.DECORDError, RuntimeError) as error:
        raise MediaError(f"{path}: decord cannot read it") from error


def read_sound(path: Path, track: AudioTrack, end_padding: bool = False) -> NDArray[np.int16]:
    return decode_sound(path, track.index, track.mends, end_padding)[0]
