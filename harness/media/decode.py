"""Decodes chosen frames, or the whole sound, of a file that has been probed.

Damage that a decoder notices is an error. Codecs carry no checksums, so altered bytes that still parse go unseen.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, groupby
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray

from ..base.errors import InputError
from .container import MediaError, filled, intact, open_media, video_stream
from .hdr import tone_mapped
from .sound import decode_sound
from .tracks import AudioTrack, VideoTrack

# The fast conversion to RGB is a few levels too dark, which tone mapping would enlarge.
EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def read_frames(path: Path, track: VideoTrack, indices: Sequence[int]) -> NDArray[np.uint8]:
    pictures = np.empty((len(indices), track.height, track.width, 3), np.uint8)
    for index, picture in each_frame(path, track, indices):
        pictures[np.equal(indices, index)] = picture
    return pictures


def each_frame(path: Path, track: VideoTrack, indices: Iterable[int]) -> Iterator[tuple[int, NDArray[np.uint8]]]:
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
        raise MediaError(f"{path}: damaged (frame {min(missing)} is missing)")


def _find_by_timestamp(
    path: Path, container: InputContainer, stream: av.VideoStream, track: VideoTrack, indices: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    def keyframe_before(index: int) -> int:
        return max(bisect_right(track.keyframes, track.pts[index], key=lambda keyframe: keyframe.pts) - 1, 0)

    for number, group in groupby(indices, keyframe_before):
        keyframe = track.keyframes[number]
        wanted = {track.pts[index]: index for index in group}
        if number > 0:
            container.seek(max(keyframe.seek_to, track.keyframes[0].pts), stream=stream)
        packets = _packets_between(container.demux(stream), keyframe.pts, set(wanted))
        # Draining the decoder also checks the later frames that a picked B-frame was built from.
        for frame in intact(path, _decode(stream, chain(packets, [None]))):
            if frame.pts in wanted:
                yield wanted[frame.pts], frame


def _packets_between(packets: Iterable[av.Packet], keyframe_pts: int, wanted: set[int]) -> Iterator[av.Packet]:
    """From the keyframe, which a seek may land before, to the last wanted packet."""
    for packet in dropwhile(lambda packet: packet.pts != keyframe_pts, packets):
        if packet.size:
            yield packet
            wanted = wanted - {packet.pts}
        if not wanted:
            return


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


def read_frames_with_decord(path: Path, track: VideoTrack, indices: Sequence[int]) -> NDArray[np.uint8]:
    try:
        import decord
    except ImportError as error:
        raise InputError("The decord reader is not installed. Run: pip install avconflict[decord]") from error
    # decord conceals damage, or hangs on it, so PyAV goes over the same frames first.
    expected = read_frames(path, track, indices)
    if len(indices) == 0 or track.hdr:  # decord cannot tone-map.
        return expected
    try:
        reader = decord.VideoReader(str(path.absolute()), num_threads=1)
        if len(reader) != track.frames:
            raise MediaError(f"{path}: decord finds {len(reader)} frames where {track.frames} are shown")
        pictures = reader.get_batch(list(indices)).asnumpy()
    except (decord.DECORDError, RuntimeError) as error:
        raise MediaError(f"{path}: decord cannot read it") from error
    if pictures.shape != expected.shape:
        raise MediaError(f"{path}: decord gives frames of another size than {track.width}x{track.height}")
    return pictures


def read_sound(path: Path, track: AudioTrack) -> NDArray[np.int16]:
    return decode_sound(path, track.index, track.mends)[0]
