"""Where a clip's picture and sound are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class ClipFiles:
    """Usually one file holds both. None means that the data set withholds that sense on purpose."""

    picture: Path | None
    sound: Path | None

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(path, path)

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(filter(None, (self.picture, self.sound))))

    def __str__(self) -> str:
        return " with ".join(map(str, self.paths))
