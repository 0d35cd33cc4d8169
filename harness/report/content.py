"""What a report says, whichever form it is written in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..base.text import escaped
from ..data.questions import YES_NO
from ..mechanism.analysis import Analysis
from ..plugin.results import Judged
from ..results.baselines import Verdict
from ..results.result import Run
from ..results.verdict import Comparison
from ..tasks.yes_no.decoder_effects import DecoderEffect, decoder_effects
from ..tasks.yes_no.findings import findings
from ..tasks.yes_no.tables import Table, answers_table, cmm_table, conditions_table, gate_table, label, tasks_table
from .decoding import dominance_table, effects_table
from .mechanism import mechanism_tables
from .open_answers import open_findings, open_tables
from .published import published_tables
from .verdicts import Outcome, Status, outcome_of

TITLES: dict[Status, str] = {
    "failed": "Failed",
    "too small": "Too small to judge",
    "passed": "Passed",
    "stored": "Baselines stored",
    "not gated": "Not gated",
    "skipped": "Skipped",
}
"""The first status that any result has is the report's."""


@dataclass(frozen=True)
class Section:
    """All that concerns one data set."""

    dataset: str
    judged: Sequence[Judged]

    @cached_property
    def runs(self) -> list[Run]:
        return [entry.run for entry in self.judged if entry.run]

    @cached_property
    def yes_no_runs(self) -> list[Run]:
        return [run for run in self.runs if run.kind == YES_NO]

    @cached_property
    def analyses(self) -> list[Analysis]:
        return [entry.analysis for entry in self.judged if entry.analysis]

    @cached_property
    def effects(self) -> list[DecoderEffect]:
        return list(decoder_effects(list(filter(self._covers_greedy, self.yes_no_runs))))

    @cached_property
    def tables(self) -> list[Table]:
        runs = self.yes_no_runs
        tables = [answers_table(runs), conditions_table(runs), tasks_table(runs), cmm_table(runs)]
        tables += [effects_table(self.effects), dominance_table(self.effects)]
        tables += judged_tables([(entry.run, entry.verdict) for entry in self.judged if entry.run])
        return [table for table in [*tables, *mechanism_tables(self.analyses)] if table.rows]

    @cached_property
    def published(self) -> list[Table]:
        return list(published_tables(self.runs))

    @cached_property
    def findings(self) -> list[str]:
        found = [*findings(self.yes_no_runs), *open_findings([run for run in self.runs if run.kind != YES_NO])]
        if len({run.provenance.get("questions") for run in self.runs}) > 1:
            found.insert(0, "These runs are for different questions under one name, and cannot be compared.")
        return found + [escaped(f"{own.title}: {note}.") for own in self.analyses for note in own.notes]

    @cached_property
    def outcomes(self) -> list[Outcome]:
        every = [outcome_of(entry) for entry in self.judged]
        # One reason may skip several analyses.
        return list({own.headline if own.status == "skipped" else own.key: own for own in every}.values())

    def comparison(self, run: Run) -> Comparison | None:
        """With its baseline, if any answer changed."""
        comparison = next(entry.verdict.comparison for entry in self.judged if entry.run is run)
        return comparison if comparison and comparison.changed_answers else None

    def _covers_greedy(self, run: Run) -> bool:
        """Stored runs may come from different samples, which cannot be compared question by question."""
        greedy = next((own for own in self.yes_no_runs if (own.model, own.decoder) == (run.model, "greedy")), run)
        return all(item.id in run.items for name in run.metrics for item in greedy.slices.get(name, ()))


def judged_tables(judged: Sequence[tuple[Run, Verdict]]) -> Iterator[Table]:
    """The tables that set runs against their baselines."""
    yield gate_table(
        {
            label(run): verdict.comparison
            for run, verdict in judged
            if run.kind == YES_NO and verdict.comparison and not verdict.written
        }
    )
    yield from open_tables([(run, verdict) for run, verdict in judged if run.kind != YES_NO])


def sections(judged: Sequence[Judged]) -> list[Section]:
    names = sorted({entry.key[0] for entry in judged})
    return [Section(name, [entry for entry in judged if entry.key[0] == name]) for name in names]


@dataclass(frozen=True)
class Session:
    """How pytest ended. Users' own tests count too, so this has the last word."""

    exit_status: int
    failed_tests: Sequence[str] = ()


@dataclass(frozen=True)
class Report:
    sections: Sequence[Section]
    session: Session | None = None

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """Failures first."""
        every = [outcome for section in self.sections for outcome in section.outcomes]
        return sorted(every, key=lambda outcome: list(TITLES).index(outcome.status))

    @property
    def status(self) -> Status:
        first = self.outcomes[0].status if self.outcomes else "not gated"
        if self.session and self.session.exit_status:
            return "failed"
        return "passed" if self.session and first == "failed" else first

    @property
    def title(self) -> str:
        return TITLES[self.status]

    @property
    def tally(self) -> str:
        counts = Counter(outcome.status for outcome in self.outcomes)
        said = f"Results: {', '.join(f'{count} {status}' for status, count in counts.items()) or 'none'}."
        if self.session and (failures := len(self.session.failed_tests)):
            return f"{said} Failed tests: {failures:,}."
        if self.session and self.session.exit_status:
            return f"{said} pytest exited with status {self.session.exit_status}."
        if self.session and counts["failed"]:
            return f"{said} No test failed on them, so pytest passed."
        return said
