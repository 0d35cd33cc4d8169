"""What a report says, whichever form it is written in."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..base.layout import bulleted, wrapped
from ..comparison.summary import Summary
from ..results.display import Plot, Table
from ..results.result import YES_NO
from ..results.task import Task
from ..results.verdict import Status, Verdict
from .closing import closing, sensitivity
from .published import published_tables

TITLES: dict[Status, str] = {
    "failed": "Failed",
    "too small": "Too small to judge",
    "passed": "Passed",
    "stored": "Baselines stored",
    "not gated": "Not gated",
    "skipped": "Skipped",
}
"""The first status that any result has is the report's."""


class Section:
    """All that concerns one data set."""

    def __init__(self, dataset: str, verdicts: Sequence[Verdict]) -> None:
        self.dataset = dataset
        # One reason may skip several analyses.
        self.verdicts = list({own.reason if own.status == "skipped" else own.key: own for own in verdicts}.values())
        by_task: dict[Task, list[Verdict]] = defaultdict(list)
        for verdict in verdicts:
            if verdict.result:
                by_task[verdict.result.task].append(verdict)
        order = sorted(by_task, key=lambda task: (task.is_analysis, task.name != YES_NO, task.is_costly))
        self._by_task = [(task, by_task[task], [own.result for own in by_task[task] if own.result]) for task in order]
        self.results = sorted((own.result for own in verdicts if own.result), key=lambda own: own.task.is_analysis)

    @cached_property
    def summary(self) -> Summary:
        return Summary(self.results)

    @cached_property
    def _scores(self) -> list[Table]:
        return [table for task, _, results in self._by_task for table in task.tables(results) if table.rows]

    @cached_property
    def _changes(self) -> list[Table]:
        compared = {task: [v for v in own if v.checks and v.status != "stored"] for task, own, _ in self._by_task}
        return [table for task, own in compared.items() for table in task.change_tables(own) if table.rows]

    @cached_property
    def changes(self) -> list[Table]:
        """From the baselines, where there are any."""
        return [table for table in map(Table.where_changed, self._changes) if table.rows]

    @property
    def tables(self) -> list[Table]:
        """Those worth reading. After a regression, what changed comes first."""
        others = [*self.summary.tables, *self._scores]
        return [*self.changes, *others] if self.regressed else [*others, *self.changes]

    @property
    def whole_tables(self) -> list[Table]:
        """For files, whose names and rows must not depend on what changed."""
        return [*self.summary.tables, *self._scores, *self._changes, *self.published]

    @cached_property
    def published(self) -> list[Table]:
        return list(published_tables(self.results))

    @cached_property
    def findings(self) -> list[str]:
        found = [finding for task, _, results in self._by_task for finding in task.findings(results)]
        found += sensitivity(self.verdicts)
        if len({str(result.questions) for result in self.results}) > 1:
            found.insert(0, "These runs are for different questions under one name, and cannot be compared.")
        return found

    @cached_property
    def plots(self) -> list[Plot]:
        from .curves import curves  # matplotlib is slow to import.

        own = (plot for task, verdicts, _ in self._by_task for plot in task.plots(verdicts))
        return [*curves(self.summary.comparisons), *own]

    @property
    def appendices(self) -> list[tuple[str, list[Any]]]:
        own = (pair for task, _, results in self._by_task for pair in task.appendices(results).items())
        return [*own, ("comparisons", self.summary.stored)]

    @property
    def regressed(self) -> bool:
        return any(own.status == "failed" and own.regressed for own in self.verdicts)

    def body(self, *, is_brief: bool = True) -> str:
        """For a terminal. A brief one keeps to the runs that failed after a regression, and to a few of many."""
        if is_brief and self.regressed:
            failed = self._narrowed([own for own in self.verdicts if own.status == "failed"])
            left_out = ["the other runs"] * (len(failed.results) < len(self.results))
            left_out += ["published figures"] * bool(self.published)
            note = f"The tables of {' and of '.join(left_out)} are in the Markdown and HTML reports." * bool(left_out)
            blocks: list[object] = [*failed._scores, *failed.changes, bulleted(failed.findings), wrapped(note)]
        else:
            hidden = self.summary.in_the_background if is_brief else ()
            shown = self._narrowed([own for own in self.verdicts if own.key[1] not in hidden])
            findings = bulleted([*shown.findings, *(self.summary.omission if hidden else ())])
            blocks = [*shown._scores, *shown.changes, *shown.published, findings, *self.summary.tables]
        return "\n\n".join(filter(None, map(str, blocks)))

    def _narrowed(self, kept: Sequence[Verdict]) -> "Section":
        return self if len(kept) == len(self.verdicts) else Section(self.dataset, kept)

    @property
    def closing(self) -> str:
        return closing(self.verdicts)

    def __str__(self) -> str:
        """The verdicts come last, where a terminal leaves them in view."""
        return "\n\n".join(filter(None, [self.body(), self.closing]))


@dataclass(frozen=True)
class Ending:
    """How pytest ended. Users' own tests count too, so this has the last word."""

    exit_status: int
    failed_tests: Sequence[str] = ()
    explained: Collection[str] = ()
    """Those of them that only repeat a verdict's check."""

    @property
    def unexplained(self) -> list[str]:
        return [test for test in self.failed_tests if test not in self.explained]


class Report:
    def __init__(self, verdicts: Sequence[Verdict], ending: Ending | None = None, error: str = "") -> None:
        """`error` is what stopped the run before it had any results."""
        names = sorted({verdict.key[0] for verdict in verdicts})
        self.sections = [Section(name, [own for own in verdicts if own.key[0] == name]) for name in names]
        every = (verdict for section in self.sections for verdict in section.verdicts)
        self.verdicts = sorted(every, key=lambda verdict: list(TITLES).index(verdict.status))
        self.ending, self.error = ending, error

    @property
    def status(self) -> Status:
        first = self.verdicts[0].status if self.verdicts else "not gated"
        if self.error or (self.ending and self.ending.exit_status):
            return "failed"
        return "passed" if self.ending and first == "failed" else first

    @property
    def answer(self) -> list[str]:
        """To which model is better, in paragraphs. A terminal shows it last."""
        return [paragraph for section in self.sections for paragraph in section.summary.answer]

    @property
    def title(self) -> str:
        return TITLES[self.status]

    @property
    def tally(self) -> str:
        if self.error:
            return "The run stopped on bad input."
        counts = Counter(verdict.status for verdict in self.verdicts)
        said = f"Results: {', '.join(f'{count} {status}' for status, count in counts.items()) or 'none'}."
        if self.ending and (failures := len(self.ending.failed_tests)):
            return f"{said} Failed tests: {failures:,}."
        if self.ending and self.ending.exit_status:
            return f"{said} pytest exited with status {self.ending.exit_status}."
        if self.ending and counts["failed"]:
            return f"{said} No test failed on them, so pytest passed."
        return said
