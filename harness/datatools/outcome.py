"""What a new benchmark holds, and what was left out of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..base.text import escaped
from ..data.datasets import load_dataset
from ..data.questions import Question
from .labelled import LeftOut
from .output import LEFT_OUT_FILE, write_rows
from .skew import Skew, skew_tables

NAMES_SHOWN = 3


@dataclass(frozen=True)
class Built:
    out: Path
    files: dict[str, tuple[Question, ...]]
    left_out: Sequence[LeftOut]
    notes: Sequence[str]

    def __str__(self) -> str:
        parts = []
        for name, questions in self.files.items():
            clips = len({question.video for question in questions})
            parts.append(f"Wrote {escaped(str(self.out / name))}: {len(questions):,} questions on {clips:,} clips")
            parts += skew_tables(Skew.of(questions))
        parts.append("\n".join(self.notes))
        if self.left_out:
            listing = escaped(str(self.out / LEFT_OUT_FILE))
            parts.append(f"Left out {len(self.left_out):,}, all listed in {listing}:\n{reasons(self.left_out)}")
        else:
            parts.append("No clip was left out.")
        return "\n\n".join(parts)


def finish(
    folder: Path,
    out: Path,
    files: Mapping[str, Sequence[Mapping[str, str]]],
    left_out: Sequence[LeftOut],
    notes: Sequence[str],
) -> Built:
    """Writes the question files and reads them back, so that the summary is of what a suite will load."""
    write_rows(folder / LEFT_OUT_FILE, (clip._asdict() for clip in sorted(left_out)))
    loaded = {}
    for name, rows in files.items():
        path = folder / f"{name}.json"
        write_rows(path, rows)
        loaded[path.name] = load_dataset(str(path)).questions
    return Built(out, loaded, left_out, notes)


def reasons(left_out: Sequence[LeftOut]) -> str:
    clips = defaultdict(list)
    for clip, reason in sorted(left_out):
        clips[reason].append(clip)
    return "\n".join(
        escaped(f"  {len(names):,}: {reason} ({', '.join(names[:NAMES_SHOWN])}{', ...' * (len(names) > NAMES_SHOWN)})")
        for reason, names in sorted(clips.items(), key=lambda entry: -len(entry[1]))
    )
