"""A clip as a model sees and hears it."""

import copy
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..base.errors import InputError
from ..base.files import digest
from ..compute.replicas import scratch_folder, time_limit
from .clip_files import ClipFiles
from .decode import MissingFrame, Shrink, each_frame, each_frame_by_decord, gathered, read_sound, stretches
from .helpers import Decoding, in_this_process
from .inspection import AudioTrack, MediaError, VideoTrack, probe_clip
from .perturbations import UNCUT, Cut, Inputs, Perturbation
from .sound import SAMPLE_RATE

__all__ = ["BLANK_KEY", "MUTE_KEY", "SAMPLE_RATE", "ChangedFiles", "Clip", "Size", "even_picks", "open_clip"]

BLANK_KEY, MUTE_KEY = "blank-", "mute-"
READERS = {"pyav": each_frame, "decord": each_frame_by_decord}
# A perturbation takes frames at full size, so it gets only this many pixels at a time.
PIXELS_AT_ONCE = 2**25

Size = tuple[int, int]
"""Height and width."""


def even_picks(frames: int, count: int) -> list[int]:
    """The middles of `count` equal stretches, rounded as VideoLLaMA2 does. They repeat if frames are few."""
    return [round((frames - 1) / count * (i + 0.5) + 1e-6) for i in range(count)]


class Clip:
    """`mute` replaces the sound with silence, and `blank` the picture with black. A withheld sense stays absent.

    With a `cut`, its frames and sound are those of its first so many seconds.
    """

    sample_rate = SAMPLE_RATE
    changes_sound = changes_frames = _end_padding = False

    def __init__(
        self,
        path: Path | ClipFiles,
        *,
        mute: bool = False,
        blank: bool = False,
        reader: str = "pyav",
        cut: Cut = UNCUT,
        decoding: Decoding = in_this_process,
    ) -> None:
        if reader not in READERS:
            raise InputError(f"Unknown frame reader {reader!r}. Choose from: {', '.join(READERS)}")
        self.files = ClipFiles.of(path)
        self.mute = mute
        self.blank = blank
        self.reader = reader
        self._decoding = decoding
        self._cut = cut
        self._uncut = decoding(probe_clip, self.files)
        self.info = self._uncut.first(cut)

    def __getstate__(self) -> dict[str, Any]:
        """A copy writes files of its own: these end with this object, and the copy may be changed."""
        return {name: value for name, value in vars(self).items() if name not in ("path", "_folder")}

    @property
    def has_picture(self) -> bool:
        return self.files.picture is not None

    @property
    def has_sound(self) -> bool:
        return self.files.sound is not None

    @cached_property
    def path(self) -> Path:
        """One video file of the clip as it is given, for a model that decodes for itself.

        It is the original if that will do, and else a copy that lasts as long as this object.
        """
        from .for_programs import video_file

        original = self._picture_file
        if self._cut != UNCUT:
            raise InputError(f"{original}: a model that opens the file itself cannot be given only the clip's start")
        if self.files.whole and not self.is_changed and not self.info.mends:
            return original
        made = video_file(self, self._folder)
        return made.rename(self._folder / original.name) if made.parent == self._folder else made

    @property
    def is_changed(self) -> bool:
        return self.mute or self.blank or self.changes_sound or self.changes_frames

    @cached_property
    def _folder(self) -> Path:
        weakref.finalize(self, (cleanup := ExitStack()).close)
        return cleanup.enter_context(scratch_folder())

    def frames(self, indices: Sequence[int], size: Size | Shrink | None = None) -> NDArray[np.uint8]:
        """Upright RGB frames, [len(indices), height, width, 3]. Indices may repeat and come in any order.

        Given a `size`, each is stretched to it with Pillow's bicubic filter as it is decoded. A function does its own.
        """
        video = self._video
        for index in indices:
            if not 0 <= index < video.frames:
                raise IndexError(f"{self._picture_file}: no frame {index} among {video.frames}")
        shrink = _shrinker(size)
        if self.blank:
            black = np.zeros((video.height, video.width, 3), np.uint8)
            return np.zeros((len(indices), *(shrink(black) if shrink else black).shape), np.uint8)
        uncut = self._uncut.video or video
        try:
            return self._decoded(uncut, indices, shrink)
        except MissingFrame:  # Seeking fails in some intact files. Real damage will show again.
            return self._decoded(uncut.without_seeks(), indices, shrink)

    def _decoded(self, video: VideoTrack, indices: Sequence[int], shrink: Shrink | None) -> NDArray[np.uint8]:
        read = partial(self._decoding, _read_shrunk, self._picture_file, self.reader, video, shrink)
        if len(parts := stretches(video, indices)) <= 1:
            return read(indices)
        with ThreadPoolExecutor(self._decoding.threads) as threads:
            return gathered(chain.from_iterable(map(zip, parts, threads.map(read, parts))), indices, video, None)

    def even_frames(self, count: int, size: Size | None = None) -> NDArray[np.uint8]:
        return self.frames(even_picks(self._video.frames, count), size)

    def sound(self) -> NDArray[np.int16]:
        """The whole track as 16 kHz mono, not padded if it starts late."""
        if self.mute:
            return np.zeros(self._samples, np.int16)
        return self._track_sound()

    def with_end_padding(self) -> "Clip":
        """An MP4's sound runs on to the end of its last packet, as it did in FFmpeg 8 and before."""
        padded = copy.copy(self)
        padded._end_padding = not self.mute and self._audio.in_mp4
        return padded

    def _track_sound(self) -> NDArray[np.int16]:
        sound = self._decoding(read_sound, self._sound_file, self._audio, self._end_padding)
        most = self._cut.sound * SAMPLE_RATE
        return sound[: round(most)].copy() if len(sound) > most else sound

    @property
    def picture_key(self) -> str:
        """Clips with equal keys give equal frames. Like `frames`, it raises if there is no video track."""
        video = self._video
        if self.blank:
            return f"{BLANK_KEY}{video.frames}x{video.height}x{video.width}"
        return f"{self.reader}-{video.fingerprint}-{video.frames}"

    @property
    def sound_key(self) -> str:
        """Clips with equal keys give equal sound. Like `sound`, it raises if there is no track and no `mute`."""
        return f"{MUTE_KEY}{self._samples}" if self.mute else self._audio.fingerprint + "-padded" * self._end_padding

    @cached_property
    def _samples(self) -> int:
        if self.has_sound and self.info.audio is None:
            return round(min(self._video.seconds, self._cut.sound) * SAMPLE_RATE)
        # Only decoding gives the exact length, on which a model's number of audio tokens depends.
        return round(min(self._decoding(sound_length, self._sound_file, self._audio), self._cut.sound * SAMPLE_RATE))

    @property
    def _video(self) -> VideoTrack:
        if self.info.video is None:
            raise MediaError(f"{self._picture_file}: no video track")
        return self.info.video

    @property
    def _audio(self) -> AudioTrack:
        if self.info.audio is None:
            raise MediaError(f"{self._sound_file}: no audio track")
        return self.info.audio

    @property
    def _picture_file(self) -> Path:
        if self.files.picture is None:
            raise MediaError(f"{self.files}: this clip is given without a picture")
        return self.files.picture

    @property
    def _sound_file(self) -> Path:
        if self.files.sound is None:
            raise MediaError(f"{self.files}: this clip is given without sound")
        return self.files.sound


class _OnePass(Clip):
    """Without timestamps, a file is decoded to its end for any frame. This decodes it once for many batches."""

    def __init__(self, original: Clip, expected: Sequence[int]) -> None:
        vars(self).update(original.__getstate__())
        self._waiting = set(expected)
        self._ahead = READERS[self.reader](self._picture_file, self._uncut.video or self._video, expected)
        self._latest: dict[int, NDArray[np.uint8]] = {}
        self._has_started = False

    def __enter__(self) -> Clip:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._has_started and not error:
            deque(self._ahead, maxlen=0)  # Only the end shows that no frame was dropped.

    def _decoded(self, video: VideoTrack, indices: Sequence[int], shrink: Shrink | None) -> NDArray[np.uint8]:
        if shrink:  # Any number may be asked for, so they cannot be held at full size.
            return super()._decoded(video, indices, shrink)
        wanted = set(indices)
        held = self._latest = {index: frame for index, frame in self._latest.items() if index in wanted}
        if unexpected := sorted(wanted - held.keys() - self._waiting):
            held.update(zip(unexpected, super()._decoded(video, unexpected, None), strict=True))
        while len(held) < len(wanted):
            self._has_started = True
            index, frame = next(self._ahead)
            self._waiting.remove(index)
            if index in wanted:
                held[index] = frame
        return gathered(iter(held.items()), indices, video, None)


class PerturbedClip(Clip):
    def __init__(self, original: Clip, perturbation: Perturbation) -> None:
        vars(self).update(original.__getstate__())
        self._original, self._perturbation = original, perturbation
        self.changes_sound, self.changes_frames = map(perturbation.changes, ("sound", "frames"))

    def frames(self, indices: Sequence[int], size: Size | Shrink | None = None) -> NDArray[np.uint8]:
        if not self.changes_frames:
            return self._original.frames(indices, size)
        return gathered(enumerate(self.changed_frames(indices)), range(len(indices)), self._video, _shrinker(size))

    def changed_frames(self, indices: Sequence[int]) -> Iterator[NDArray[np.uint8]]:
        """At full size, with few in memory at a time."""
        height, width = self._video.height, self._video.width
        step = max(1, PIXELS_AT_ONCE // (height * width))
        in_one_pass = len(indices) > step and not self._video.pts
        with _OnePass(self._original, indices) if in_one_pass else nullcontext(self._original) as original:
            for start in range(0, len(indices), step):
                part = indices[start : start + step]
                changed = self._perturbation.frames(original, part)
                yield from self._checked(changed, np.uint8, (len(part), height, width, 3))

    def sound(self) -> NDArray[np.int16]:
        sound = self._perturbation.sound(self._original)
        return self._checked(sound, np.int16, (np.size(sound) or 1,))

    def with_end_padding(self) -> Clip:
        return PerturbedClip(self._original.with_end_padding(), self._perturbation)

    @property
    def picture_key(self) -> str:
        key = self._original.picture_key
        return f"{key}-{digest(self._perturbation.provenance, self._video.times)}" if self.changes_frames else key

    @property
    def sound_key(self) -> str:
        key = self._original.sound_key
        return f"{key}-{digest(self._perturbation.provenance)}" if self.changes_sound else key

    def _checked(self, array: Any, dtype: type, shape: tuple[int, ...]) -> NDArray[Any]:
        is_array = isinstance(array, np.ndarray)
        if not is_array or (array.dtype, array.shape) != (dtype, shape):
            given = f"{array.dtype} {list(array.shape)}" if is_array else f"a {type(array).__name__}"
            raise InputError(f"the perturbation {self._perturbation} must keep the type and shape, but gave {given}")
        return np.ascontiguousarray(array)


class ChangedFiles:
    """A changed clip whose `files` are changed too, or a model that opens them would be scored on the clean ones."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip

    def __getattr__(self, name: str) -> Any:
        return getattr(self._clip, name)

    def __reduce__(self) -> tuple[type, tuple[Clip]]:
        return ChangedFiles, (self._clip,)

    def with_end_padding(self) -> "ChangedFiles":
        return ChangedFiles(self._clip.with_end_padding())

    @cached_property
    def files(self) -> ClipFiles:
        from .for_programs import wav_file

        clip = self._clip
        if clip.files.whole:
            return ClipFiles.of(clip.path)
        return ClipFiles(clip.files.picture and clip.path, clip.files.sound and wav_file(clip, clip._folder))


def sound_length(path: Path, track: AudioTrack) -> int:
    return len(read_sound(path, track))


def _read_shrunk(
    path: Path, reader: str, track: VideoTrack, shrink: Shrink | None, indices: Sequence[int]
) -> NDArray[np.uint8]:
    return gathered(READERS[reader](path, track, indices), indices, track, shrink)


def _shrinker(size: Size | Shrink | None) -> Shrink | None:
    return size if size is None or callable(size) else partial(_stretched, size)


def _stretched(size: Size, frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BICUBIC))


def open_clip(files: ClipFiles, inputs: Inputs, decoding: Decoding = in_this_process) -> Clip:
    with time_limit(ClipFiles.of(files).patience):
        clip = Clip(
            files, mute=inputs.mute, blank=inputs.blank, reader=inputs.reader, cut=Cut.of(inputs), decoding=decoding
        )
    return PerturbedClip(clip, inputs.perturb) if inputs.perturb else clip
