"""The files that a report is written to: checked before the work, and written after it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import InputError
from ..base.files import file_name
from ..base.writing import check_writable, followed, write_text
from ..data.datasets import Dataset
from .browser import Sources
from .content import Report
from .markdown import markdown
from .table_files import write_tables

TABLES = "tables"


@dataclass(frozen=True)
class Outputs:
    html: Path | None = None
    markdown: Path | None = None
    artifacts: Path | None = None
    json: Path | None = None
    """Checked with the others, and written by whoever has the results."""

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

    def write(self, report: Report, sources: Sources) -> Iterator[Path]:
        """Yields each once it is written. Figures are slow to import, so only those who draw do."""
        if self.markdown:
            write_text(followed(self.markdown), markdown(report))
            yield self.markdown
        if self.artifacts:
            from ..mechanism.figures import write_plots
            from ..tasks.yes_no.plots import all_plots

            for section in report.sections:
                write_tables(self.artifacts / file_name(section.dataset) / TABLES, section)
                write_plots(self.artifacts / file_name(section.dataset), all_plots(section))
            yield self.artifacts
        if self.html:
            from .web_page import web_page

            write_text(followed(self.html), web_page(report, sources, self.html))
            yield self.html


def dataset_files(dataset: Dataset) -> Iterator[Path]:
    yield dataset.path
    for video in {question.video for question in dataset.questions}:
        yield from dataset.clip_files(video).paths


def baseline_files(folders: Sequence[Path], datasets: Sequence[str]) -> Iterator[Path]:
    for folder in folders:
        for name in datasets:
            yield from (folder / file_name(name)).glob("*/*.json")
