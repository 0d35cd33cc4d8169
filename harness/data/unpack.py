"""A program that turns a workbook or a Parquet file into JSON.

The sizes that such a file states can be false, so it is unpacked in a process of its own with little memory.
"""

import io
import json
import resource
import sys
from typing import Any


def workbook(file: io.BytesIO) -> dict[str, list[list[str]]]:
    from openpyxl import load_workbook

    sheets = {}
    for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # Rows beyond a wrongly stated size would be lost.
        sheets[sheet.title] = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
    return sheets


def parquet(file: io.BytesIO) -> list[dict[str, Any]]:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(file).read(use_threads=False).to_pylist()


def _as_text(value: object) -> str | None:
    """Bytes that are not text are embedded media."""
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        return None


if __name__ == "__main__":
    read, memory = {"workbook": workbook, "parquet": parquet}[sys.argv[1]], int(sys.argv[2])
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    sys.stdout.write(json.dumps(read(io.BytesIO(sys.stdin.buffer.read())), default=_as_text))
