"""Where a clip's picture and sound are."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..base.files import digest

MAX_BYTES = 4 * 2**30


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

    def content(self, digests: Mapping[Path, str]) -> str:
        """Changes with either file, and with which senses are given."""
        if whole := self.whole:
            return digests[whole]
        return digest([path and digests[path] for path in (self.picture, self.sound)])

    def __str__(self) -> str:
        return " with ".join(map(str, self.paths))
