"""The tables and findings of one data set's runs of captions and open questions."""

from collections.abc import Iterator, Sequence

from ..base.text import MISSING, escaped, percent, quoted, with_interval, with_unit_interval
from ..data.questions import ALL, CAPTIONS, QA, Kind
from ..results.baselines import Verdict
from ..results.result import Run
from ..results.verdict import Comparison
from ..tasks.open_answers.metrics import METRICS, OPENING_WORDS, commonest_opening
from ..tasks.open_answers.qa import mentions
from ..tasks.yes_no.tables import Table, label

TITLES = {
    CAPTIONS: "Captions (CIDEr-D and METEOR times 100, with 95% intervals)",
    QA: "Open questions (%, with 95% intervals)",
}


def open_tables(judged: Sequence[tuple[Run, Verdict]]) -> list[Table]:
    tables = []
    for kind in TITLES:
        alike = [(run, verdict) for run, verdict in judged if run.kind == kind]
        gated = [(run, verdict.comparison) for run, verdict in alike if verdict.comparison and not verdict.written]
        tables += [_scores_table(kind, [run for run, _ in alike]), _changes_table(kind, gated)]
    return [table for table in tables if table.rows]


def open_findings(runs: Sequence[Run]) -> Iterator[str]:
    for judge in dict.fromkeys(run.provenance["judge"] for run in runs if "judge" in run.provenance):
        yield f"The judge's figures are model-labelled ({escaped(judge)})."
    for run in runs:
        own = _openings(run) if run.kind == CAPTIONS else _wordy_answers(run)
        yield from (f"{label(run)}, {run.kind}: {escaped(note)}." for note in [*own, *_cut_short(run), *run.notes])


def _scores_table(kind: Kind, runs: Sequence[Run]) -> Table:
    names = [name for name in METRICS if any(name in own for run in runs for own in run.metrics.values())]

    def cell(run: Run, slice_name: str, name: str) -> str:
        estimate = run.metrics[slice_name].get(name)
        return with_unit_interval(estimate, ".2f") if estimate and METRICS[name].top != 1 else with_interval(estimate)

    rows = [
        [label(run), escaped(slice_name), f"{len(items):,}", *(cell(run, slice_name, name) for name in names)]
        for run in runs
        for slice_name, items in run.slices.items()
    ]
    return Table(TITLES[kind], ["Model", "Slice", "N", *(METRICS[name].heading for name in names)], rows)


def _changes_table(kind: Kind, gated: Sequence[tuple[Run, Comparison]]) -> Table:
    """Only the slices in which a score moved."""
    names = list(dict.fromkeys(change.metric for _, comparison in gated for change in comparison.changes))
    rows = []
    for run, comparison in gated:
        for slice_name in run.slices:
            changes = {change.metric: change for change in comparison.changes if change.slice == slice_name}
            if any(change.change for change in changes.values()):
                cells = [changes[name].with_interval if name in changes else MISSING for name in names]
                rows.append([label(run), escaped(slice_name), *cells])
    title = f"{TITLES[kind].partition(' (')[0]} against the baseline"
    return Table(title, ["Model", "Slice", *(METRICS[name].heading for name in names)], rows)


def _openings(run: Run) -> Iterator[str]:
    if items := run.slices.get(ALL):
        phrase, count = commonest_opening(item.final_answer for item in items)
        _, usual = commonest_opening(item.label for item in items)
        yield (
            f"{count:,} of {len(items):,} open with {quoted(phrase)}; among the references, the commonest first "
            f"{OPENING_WORDS} words open {usual:,} ({percent(usual / len(items))})"
        )


def _wordy_answers(run: Run) -> Iterator[str]:
    unmatched = [item for item in run.items.values() if item.scores and not item.scores.get("accuracy")]
    if wordy := sum(mentions(item.final_answer, item) for item in unmatched if not item.is_yes_no):
        advice = "" if "judge" in run.provenance else "; --av-judge can score sentences"
        yield f"{wordy:,} answers hold the reference among other words, which is no match{advice}"


def _cut_short(run: Run) -> Iterator[str]:
    if cut := sum(item.truncated for item in run.items.values() if not item.is_yes_no):
        yield f"{cut:,} of {len(run.items):,} answers stopped at the token limit"
