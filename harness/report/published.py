"""Other people's figures, set beside runs on the same data set. They never gate."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from ..base.files import read_json_object, read_versioned, validate
from ..base.text import MISSING, with_interval, with_unit_interval
from ..data.questions import ALL, QA, Kind
from ..model.checkpoints import PACKAGE_FOLDER
from ..results.result import Run
from ..tasks.yes_no.tables import Table, label

SCHEMA = 1
FOLDER = PACKAGE_FOLDER / "baselines" / "published"
AVHBENCH_QUESTIONS = "c40234abe7247816"
"""The fingerprint of AVHBench's QA.json."""
MARK = " (published)"


class Source(BaseModel):
    cite: str
    title: str
    url: str


class Column(BaseModel):
    """With what stands for it in a run: a metric, by the judge if the run had one, or a sum of counts."""

    header: str
    slice: str = ALL
    metric: str | None = None
    counts: list[str] = []

    def cell(self, run: Run) -> str:
        if self.counts and self.slice in run.counts:
            return f"{sum(run.counts[self.slice][name] for name in self.counts):,}"
        metrics = run.metrics.get(self.slice, {})
        estimate = metrics.get(f"judge_{self.metric}") or metrics.get(self.metric or "")
        return with_unit_interval(estimate, ".2f") if estimate and self.metric == "score" else with_interval(estimate)


class PublishedTable(BaseModel):
    dataset: str
    kind: Kind
    place: str
    title: str
    decoder: str = ""
    """An ablation is shown only beside this decoder."""
    note: str
    columns: list[Column]
    rows: list[list[str]]
    """A name, then the figures as they were printed."""

    def belongs_beside(self, run: Run) -> bool:
        is_avhbench = run.provenance.get("questions") == AVHBENCH_QUESTIONS
        on_it = is_avhbench if self.dataset == "avhbench" else run.provenance.get("format") == self.dataset
        return on_it and run.kind == self.kind and run.decoder.startswith(self.decoder)


class Publication(BaseModel):
    published: Source
    tables: list[PublishedTable]


@cache
def publications() -> list[Publication]:
    paths = sorted(FOLDER.glob("*.json"), reverse=True)
    return [validate(Publication, read_versioned(path, SCHEMA), path) for path in paths]


def is_publication(path: Path) -> bool:
    """A user's data set or model may have the folder's name too."""
    return path.parent.name == FOLDER.name and "published" in read_json_object(path)


def published_tables(runs: Sequence[Run]) -> Iterator[Table]:
    """For the runs of one data set, whose own figures head each table."""
    for source, table, beside in _beside(runs):
        ours = [[_name(run), *(column.cell(run) for column in table.columns)] for run in beside]
        rows = [row for row in ours if set(row[1:]) != {MISSING}]
        yield Table(
            f"Published in {source.cite}, {table.place}: {table.title}",
            ["Model", *(column.header for column in table.columns)],
            rows + [[name + MARK, *figures] for name, *figures in table.rows],
            f"{table.note}\nPublished figures are quoted, and never gated. See {source.url}",
        )


def published_points(runs: Sequence[Run]) -> Iterator[tuple[str, float, float]]:
    """Each published model's name, and its accuracy in percent given Yes and given No."""
    for _, table, _ in _beside(runs):
        for name, *figures in table.rows:
            row = {column.metric: figure for column, figure in zip(table.columns, figures, strict=True)}
            if "exact_accuracy_gt_yes" in row:
                yield name + MARK, float(row["exact_accuracy_gt_yes"]), float(row["exact_accuracy_gt_no"])


def _beside(runs: Sequence[Run]) -> Iterator[tuple[Source, PublishedTable, list[Run]]]:
    for publication in publications():
        for table in publication.tables:
            if beside := list(filter(table.belongs_beside, runs)):
                yield publication.published, table, beside


def _name(run: Run) -> str:
    is_judged = "judge" in run.provenance
    marks = {"this run": True, "narrowed": run.is_narrowed, "judged": is_judged}
    marks["by match"] = run.kind == QA and not is_judged
    return f"{label(run)} ({', '.join(mark for mark, applies in marks.items() if applies)})"
