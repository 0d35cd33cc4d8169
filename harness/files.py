"""Reading and writing our own JSON files."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from avconflict.harness.errors import InputError

MAX_BYTES = 512 * 2**20

Record = TypeVar("Record", bound=BaseModel)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_name(name: str) -> str:
    """One safe path component for any name, and a different one for each."""
    escaped = quote(name, safe="=,+@")
    return f"%2E{escaped[1:]}" if escaped.startswith(".") else escaped


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (at byte {error.start}); save it as UTF-8") from None


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = "it has merge-conflict marks" if "\n<<<<<<< " in f"\n{text}" else error.msg
        raise InputError(f"{path}, line {first_line + error.lineno - 1}: not valid JSON: {cause}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the JSON is nested too deeply, or holds too long a number") from None


def read_json_object(path: Path) -> dict[str, Any]:
    content = parse_json(read_text(path), path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object")
    return content


class NewerFormatError(InputError):
    """The file is sound, but from a later release."""


def read_versioned(path: Path, schema: int) -> dict[str, Any]:
    content = read_json_object(path)
    found = content.pop("schema", None)
    if isinstance(found, int) and found > schema:
        raise NewerFormatError(f"{path}: written by a newer avconflict (schema {found}); upgrade avconflict")
    if found != schema:
        raise InputError(f"{path}: not a file that avconflict wrote: it has no valid `schema`")
    return content


def validate(kind: type[Record], content: object, source: Path | str) -> Record:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{source}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` only once it is written in full."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: could not be written: {error.strerror}") from None


def check_writable(path: Path) -> None:
    """For an output, before the hours of work that lead to it."""
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{path}: cannot be written: it is a folder, or its folder is not writable")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")
