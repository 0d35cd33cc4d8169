"""The findings of a check, for a terminal and as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from ..base.errors import first_few
from ..base.text import escaped, quoted
from .check import FileFindings, Findings, MediaFindings, Overlap
from .skew import skew_tables

SCHEMA = 1
REPEATS_SHOWN = 20


def as_json(findings: Findings) -> str:
    return json.dumps({"schema": SCHEMA, "faults": findings.faults, **asdict(findings)}, indent=1)


def as_text(findings: Findings) -> str:
    parts = [part for file in findings.files for part in _file(file)]
    parts += map(_overlap, findings.overlaps)
    parts.append(f"Found: {', '.join(findings.faults)}." if findings.faults else "No faults found.")
    return "\n\n".join(parts)


def _file(file: FileFindings) -> Iterator[str]:
    captions = f", {file.skew.captions:,} of them captions," if file.skew.captions else ""
    yield f"{escaped(file.path)}: {file.rows:,} rows{captions} on {file.clips:,} clips"
    yield from skew_tables(file.skew)
    lines = [
        f"{escaped(repeat.video)} {quoted(repeat.text)}: {', '.join(quoted(label, 20) for label in repeat.labels)}"
        for repeat in file.repeats
    ]
    contradictory = sum(repeat.contradictory for repeat in file.repeats)
    heading = f"Repeated questions: {len(lines):,}, of which {contradictory:,} with contradictory labels"
    yield f"{heading}\n{first_few(lines, REPEATS_SHOWN)}" if lines else "Repeated questions: none"
    if file.stray_label:
        yield escaped(file.stray_label)
    yield _media(file.media) if file.media else "Media: not checked"


def _media(media: MediaFindings) -> str:
    lines = [f"Media: {media.decoded:,} of {media.files:,} files decode"]
    lines += [f"  {escaped(problem)}" for problem in media.problems]
    lines += [f"  note: in {len(paths):,}, {note} (first: {escaped(paths[0])})" for note, paths in media.notes.items()]
    return "\n".join(lines)


def _overlap(overlap: Overlap) -> str:
    lines = [
        f"Overlap of {escaped(overlap.path)} with {escaped(overlap.other)}",
        f"  {overlap.shared_rows:,} of its {overlap.rows:,} questions are also there, on the same clip",
        f"  {len(overlap.shared_clips):,} of its clips are also there",
    ]
    if overlap.shared_pictures is None or overlap.shared_sounds is None:
        lines.append("  clips were compared by id alone")
    else:
        lines.append(f"  {len(overlap.shared_pictures):,} share a picture and {len(overlap.shared_sounds):,} a sound")
    return "\n".join(lines)
