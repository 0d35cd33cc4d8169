"""The files that a report is written to: checked before the work, and written after it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import InputError
from ..base.files import file_name
from ..base.options import Options
from ..base.text import portable
from ..base.writing import check_writable, followed, write_text
from ..data.datasets import Dataset
from ..model.jobs import Work
from ..results.files import write_results
from .browser import Clips
from .content import TITLES, Report
from .markdown import markdown
from .table_files import write_tables

TABLES = "tables"
_TITLE = f"({'|'.join(TITLES.values())})"
_OPENINGS = {
    "html": f"(?s)<!doctype html>.*<title>{_TITLE} · avconflict<",
    "markdown": rf"# avconflict: {_TITLE}\n",
    "json": r'\{\n "schema": \d+,\n "work": ',
}


@dataclass(frozen=True)
class Outputs:
    html: Path | None = None
    markdown: Path | None = None
    artifacts: Path | None = None
    json: Path | None = None

    @staticmethod
    def of(options: Options) -> "Outputs":
        return Outputs(options.html, options.markdown, options.artifacts, options.json)

    def withdraw(self) -> None:
        """Removes an earlier run's verdict, so that it cannot pass for this one's, however this one ends.

        Any other file stays, since the mistake may be that it was named as an output.
        """
        for form, opening in _OPENINGS.items():
            with suppress(OSError):
                if (path := getattr(self, form)) and path.is_file():
                    with path.open("rb") as file:
                        if re.match(opening.encode(), file.read(1000)):
                            followed(path).unlink()

    def report_error(self, error: InputError) -> None:
        """Where no other file is in the way."""
        html, summary = (path if path and not os.path.exists(path) else None for path in (self.html, self.markdown))  # noqa: PTH110
        with suppress(InputError):
            list(Outputs(html, summary).write(Report([], error=portable(str(error))), {}))

    def check(self, datasets: Sequence[str], inputs: Iterable[Path], models: Iterable[Path] = ()) -> None:
        """`models` are the folders that models are read from."""
        files = [path for path in (self.html, self.markdown, self.json) if path]
        folders = [self.artifacts / file_name(name) / TABLES for name in datasets] if self.artifacts else []
        for path in [*map(followed, files), *(folder / "metrics.csv" for folder in folders)]:
            check_writable(path)
        places = [path.resolve() for path in files]
        for path in files:
            if places.count(path.resolve()) > 1:
                raise InputError(f"{path}: two outputs cannot share one file")
        for folder in models if files else ():
            for path in files:
                if folder.resolve() in (path.parent.resolve(), path.resolve().parent):
                    raise InputError(f"{path}: is in a model's folder, whose files key its answers; write it elsewhere")
        tables = [path for folder in folders for path in folder.glob("*.csv")]
        if replaced := {path.resolve(): path for path in [*files, *tables] if path.exists()}:
            for path in inputs:
                if os.path.isfile(path) and path.resolve() in replaced:  # noqa: PTH113
                    raise InputError(f"{replaced[path.resolve()]}: is an input, and would be overwritten")

    def write(self, report: Report, clips: Clips, work: Work | None = None) -> Iterator[Path]:
        """Yields each once it is written. Figures are slow to import, so only those who draw do."""
        if self.json and work:
            appendices: dict[str, list[object]] = defaultdict(list)
            for name, rows in (pair for section in report.sections for pair in section.appendices):
                appendices[name] += rows
            results = [result for section in report.sections for result in section.results]
            write_results(followed(self.json), results, work, appendices)
            yield self.json
        if self.markdown:
            write_text(followed(self.markdown), markdown(report))
            yield self.markdown
        if self.artifacts:
            from .plots import write_plots

            for section in report.sections:
                write_tables(self.artifacts / file_name(section.dataset) / TABLES, section)
                write_plots(self.artifacts / file_name(section.dataset), section.plots)
            yield self.artifacts
        if self.html:
            from .web_page import web_page

            write_text(followed(self.html), web_page(report, clips, self.html))
            yield self.html


def dataset_files(dataset: Dataset) -> Iterator[Path]:
    yield dataset.path
    for video in {question.video for question in dataset.questions}:
        yield from dataset.clip_files(video).paths


def baseline_files(folders: Sequence[Path], datasets: Sequence[str]) -> Iterator[Path]:
    for folder in folders:
        for name in datasets:
            yield from (folder / file_name(name)).glob("*/*.json")
