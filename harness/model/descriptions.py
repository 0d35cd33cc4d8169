"""What is known about a model that runs other people's code, and whether that is enough to reuse its answers."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from ..base.errors import InputError
from ..base.files import digest
from ..media.clip_files import ClipFiles
from ..media.perturbations import Inputs
from .external import ENDPOINT, HONOURED_INPUTS, External

# Tools rewrite these while the model stays the same.
SKIPPED_FOLDERS = ("__pycache__", ".git", ".cache")
MAX_WEIGHT_PATHS = 100_000


@dataclass(frozen=True)
class Description:
    model: External
    hears: bool
    weights: list[tuple[str, Path]]
    """Each file, under a name that does not depend on where the model is kept."""
    code: list[Path]
    started: float = field(compare=False)
    """When the model began to read its files."""
    optional: tuple[str, ...] = ()
    """Which of "video" and "audio" it can be asked without."""
    takes_before: bool = False
    """Whether it puts `Prompt.before` ahead of the clip. If not, it gets all the text after the clip."""
    reads_question: bool = False
    handed_over: str = ""
    """A digest of what a worker that hands over embeddings says of its language model and its libraries."""
    template: str = ""
    """The text that such a worker puts after the clip, around a plain question."""
    requests: str = ""
    """The form of request that an endpoint was found to take."""

    @property
    def files(self) -> list[Path]:
        return [path for _, path in self.weights] + self.code

    def provenance(self, inputs: Inputs, device: str, digests: Mapping[Path, str]) -> dict[str, Any]:
        if unreadable := [path for path in self.files if path not in digests]:
            raise InputError(f"{unreadable[0]}: cannot be read")
        kind, serving = self.model.kind, self.model.serving
        known = {
            "model": self.model.name,
            "revision": serving.revision,
            "weights": self.weights and digest([(name, digests[path]) for name, path in self.weights])[:16],
            "code": self.code and digest([digests[path] for path in self.code])[:16],
            "handed_over": self.handed_over,
            "takes_before": self.takes_before and kind != ENDPOINT,
            "requests": self.requests,
            # A worker may find a GPU that our own torch cannot use.
            "device": device if kind != ENDPOINT and (serving.devices or device == "cuda") else None,
        }
        return {
            "family": kind,
            **{name: value for name, value in known.items() if value},
            "hears": self.hears,
            **inputs.provenance(HONOURED_INPUTS[kind]),
            "libraries": {"av": version("av")},
        }

    @property
    def can_lack_senses(self) -> bool:
        return "video" in self.optional and ("audio" in self.optional or not self.hears)

    def refuse_lacking(self, clips: Iterable[ClipFiles]) -> None:
        for clip in clips:
            for sense, lacks in (("video", not clip.picture), ("audio", self.hears and not clip.sound)):
                if lacks and sense not in self.optional:
                    given = f"{clip if clip.paths else 'a clip'} is given without {sense}"
                    raise InputError(
                        f"{self.model.name}: {given}, and the model does not say that it "
                        f'can be asked so; one that can lists "{sense}" in its `optional`'
                    )

    def why_not_reusable(self) -> str | None:
        """Call it after hashing: the digest of a file that changed since the start may not be of what was loaded."""
        if changed := [path for path in self.files if path.stat().st_ctime > self.started]:
            return f"{changed[0]} changed while it was starting"
        if self.weights or self.model.serving.revision:
            return None
        unknown = "a server's weights cannot be seen" if self.model.kind == ENDPOINT else "it names no `weights`"
        return f"{unknown}; to reuse them, state its version with --av-revision (in commands, --revision)"


def weight_files(model: External, named: Sequence[str | os.PathLike[str]]) -> list[tuple[str, Path]]:
    files = []
    for index, entry in enumerate(named):
        root = model.folder / Path(entry).expanduser()
        named_as = f"{model.name}: its `weights` name {root}"
        try:
            paths = list(islice(_paths_under(root), MAX_WEIGHT_PATHS + 1))
        except OSError as error:
            raise InputError(f"{named_as}, but {error.filename} cannot be read: {error.strerror}") from None
        if len(paths) > MAX_WEIGHT_PATHS:
            raise InputError(f"{named_as}, which holds more than the limit of {MAX_WEIGHT_PATHS:,} files and folders")
        if not (found := [path for path in paths if path.is_file()]):
            raise InputError(f"{named_as}, which is missing or holds no files")
        files += [(f"{index}/{path.relative_to(root).as_posix()}", path) for path in found]
    return files


def _paths_under(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Follows links, but not in a circle."""
    yield path
    if path.is_dir() and path.resolve() not in above:
        for child in sorted(path.iterdir()):
            if child.name not in SKIPPED_FOLDERS:
                yield from _paths_under(child, above | {path.resolve()})
