"""Where a clip's picture and sound are."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..base.files import digest
from ..compute.replicas import MEDIA_SECONDS

MAX_BYTES = 32 * 2**30
# Far below any decoder's speed, so that only one that hangs is stopped.
SLOWEST_BYTES_PER_SECOND, LONGEST_WAIT = 200_000, 4 * 3600


@dataclass(frozen=True)
class ClipFiles:
    """Usually one file holds both. None means that the data set withholds that sense on purpose."""

    picture: Path | None
    sound: Path | None

    @staticmethod
    def of(clip: "Path | ClipFiles") -> "ClipFiles":
        return clip if isinstance(clip, ClipFiles) else ClipFiles(clip, clip)

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(filter(None, (self.picture, self.sound))))

    @property
    def whole(self) -> Path | None:
        """The file that gives both senses, if one does."""
        return self.picture if self.picture == self.sound else None

    @property
    def patience(self) -> float:
        """The seconds that checking, decoding or copying it may take."""
        size = 0
        with suppress(OSError, ValueError):  # Opening it will name the cause.
            size = sum(path.stat().st_size for path in self.paths)
        return min(MEDIA_SECONDS + size // SLOWEST_BYTES_PER_SECOND, LONGEST_WAIT)

    def content(self, digests: Mapping[Path, str]) -> str:
        """Changes with either file, and with which senses are given."""
        if whole := self.whole:
            return digests[whole]
        return digest([path and digests[path] for path in (self.picture, self.sound)])

    def __str__(self) -> str:
        return " with ".join(map(str, self.paths))
