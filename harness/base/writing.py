"""Writes a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path`, and its permissions, only once it is written in full."""
    try:
        target, mode = _destination(path)
        scratch = target.parent / f".{target.name[:50]}.{uuid.uuid4().hex}.tmp"
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if mode is not None:
                scratch.touch(0o600)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if mode is not None:
                with suppress(PermissionError):  # Some network disks have no modes to set.
                    scratch.chmod(mode)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: could not be written: {error.strerror}") from None


def check_writable(path: Path) -> None:
    """For an output, before the hours of work that lead to it."""
    try:
        target, _ = _destination(path)
        nearest = next(folder for folder in target.absolute().parents if folder.exists())
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{path}: cannot be written: its folder is not writable")


def followed(path: Path) -> Path:
    """Where a link leads. An output that the user named in full may lead anywhere, so it is followed first."""
    is_stream = os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113 (Path's raise on a long name)
    return Path(os.path.realpath(path)) if os.path.islink(path) and not is_stream else path  # noqa: PTH114


def _destination(path: Path) -> tuple[Path, int | None]:
    """The file to replace, and its permissions if it exists."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: cannot be written: it is a folder, a pipe or a device")
    target = followed(path)
    if target != path and not target.is_relative_to(path.parent.resolve()):
        raise InputError(f"{path}: cannot be written: it is a link that leads out of its folder, to {target}")
    with suppress(FileNotFoundError, NotADirectoryError):
        return target, target.stat().st_mode & 0o777
    return target, None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")
