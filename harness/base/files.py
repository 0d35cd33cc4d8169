"""Naming files, and reading them within limits."""

import hashlib
import json
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from .errors import InputError

PACKAGE_FOLDER = Path(__file__).parents[2]
MAX_BYTES = 512 * 2**20
MAX_NESTING = 100
# File systems allow 255 bytes, and a name may be given a suffix.
MAX_NAME_LENGTH = 250

Record = TypeVar("Record", bound=BaseModel)


class HoldsFiles:
    """What stands for more files than the paths in it, as a model's folders do."""

    @property
    def files(self) -> list[Path]:
        raise NotImplementedError


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str | None:
    """None if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def file_name(name: str) -> str:
    """One safe path component for any name, and a different one for each."""
    escaped = quote(name, safe="=,+@", errors="surrogatepass")
    if escaped.startswith("."):
        escaped = f"%2E{escaped[1:]}"
    return escaped if 0 < len(escaped) <= MAX_NAME_LENGTH else f"{escaped[:100]}%-{digest(name)[:32]}"


def read_text(path: Path) -> str:
    return as_text(read_bytes(path), path)


def as_text(content: bytes | bytearray, path: Path) -> str:
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (at byte {error.start}); save it as UTF-8") from None


def read_bytes(path: Path) -> bytearray:
    """A pipe or a device states no size, so what is read is counted too."""
    try:
        content, stated = bytearray(), path.stat().st_size
        with path.open("rb") as file:
            while max(stated, len(content)) <= MAX_BYTES:
                if not (chunk := file.read(2**20)):
                    return content
                content += chunk
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{str(path)!a}: not a valid file name") from None
    raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    with suppress(RecursionError):
        try:
            content = json.loads(text)
        except json.JSONDecodeError as error:
            cause = "it has merge-conflict marks" if "\n<<<<<<< " in f"\n{text}" else error.msg
            raise InputError(f"{path}, line {first_line + error.lineno - 1}: not valid JSON: {cause}") from None
        except ValueError:
            raise InputError(f"{path}: the JSON holds too long a number") from None
        if _nesting(content) <= MAX_NESTING:
            return content
    raise InputError(f"{path}: the JSON is nested too deeply: the limit is {MAX_NESTING} levels")


def _nesting(content: object) -> int:
    depth, level = 0, [content]
    while containers := [value for value in level if isinstance(value, (list, dict))]:
        depth += 1
        level = list(chain.from_iterable(own.values() if isinstance(own, dict) else own for own in containers))
    return depth


def read_json_object(path: Path) -> dict[str, Any]:
    content = parse_json(read_text(path), path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object")
    return content


class NewerFormatError(InputError):
    """The file is sound, but from a later release."""


def read_versioned(path: Path, schema: int, *, allow_nan: bool = False) -> dict[str, Any]:
    content = read_json_object(path)
    found = content.pop("schema", None)
    if isinstance(found, int) and found > schema:
        raise NewerFormatError(f"{path}: written by a newer avconflict (schema {found}); upgrade avconflict")
    if found != schema:
        raise InputError(f"{path}: not a file that avconflict wrote: it has no valid `schema`")
    try:
        json.dumps(content, allow_nan=allow_nan)
    except ValueError:  # every comparison with NaN is false, so a gate would pass
        raise InputError(f"{path}: not a file that avconflict wrote: it holds NaN or an infinity") from None
    return content


def validate(kind: type[Record], content: object, source: Path | str) -> Record:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{source}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
