"""What is printed after a run, and by `avconflict diff`."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from avconflict.harness.baselines import Verdict
from avconflict.harness.comparison import Comparison
from avconflict.harness.decoder_effects import DecoderEffect
from avconflict.harness.diff import Diff
from avconflict.harness.errors import first_few
from avconflict.harness.jobs import Work
from avconflict.harness.mechanism.analysis import Analysis
from avconflict.harness.report.decoding import dominance_table, effects_table
from avconflict.harness.report.findings import bias_against_baseline, findings
from avconflict.harness.report.mechanism import mechanism_tables
from avconflict.harness.report.tables import answers_table, conditions_table, gate_table, label, tasks_table
from avconflict.harness.report.text import plain
from avconflict.harness.result_files import Result
from avconflict.harness.runs import Run


def dataset_summary(judged: Sequence[tuple[Run, Verdict]], effects: Sequence[DecoderEffect]) -> str:
    """For the runs of one data set."""
    runs = [run for run, _ in judged]
    gated = {label(run): verdict.comparison for run, verdict in judged if verdict.comparison and not verdict.written}
    tables = [answers_table(runs), conditions_table(runs), tasks_table(runs)]
    tables += [effects_table(effects), dominance_table(effects), gate_table(gated)]
    verdicts = [line for run, verdict in judged for line in verdict_lines(run, verdict)]
    blocks = [*(str(table) for table in tables if table.rows), _bullets(findings(runs)), "\n".join(verdicts)]
    return "\n\n".join(filter(None, blocks))


def mechanism_summary(judged: Sequence[tuple[Analysis, Verdict]]) -> str:
    """For the analyses of one data set."""
    analyses = [analysis for analysis, _ in judged]
    notes = _bullets(f"{plain(analysis.title)}: {note}." for analysis in analyses for note in analysis.notes)
    verdicts = "\n".join(line for analysis, verdict in judged for line in verdict_lines(analysis, verdict))
    return "\n\n".join(filter(None, [*map(str, mechanism_tables(analyses)), notes, verdicts]))


def diff_summary(diff: Diff) -> str:
    """Each regression in full, then its run's table and verdict."""
    blocks = []
    for run, verdict in diff.judged:
        if verdict.comparison:
            blocks += [f"== {plain(run.title)}", *map(str, verdict.comparison.regressions)]
            blocks.append(str(gate_table({label(run): verdict.comparison})))
        if not verdict.problem:
            blocks.append("\n".join(verdict_lines(run, verdict)))
    blocks += [f"Not compared, since only the old results have it: {plain(run.title)}" for run in diff.only_old]
    return "\n\n".join(blocks)


def verdict_lines(run: Result, verdict: Verdict) -> Iterator[str]:
    name = label(run) if isinstance(run, Run) else plain(run.title)
    if verdict.problem:
        yield "FAILED " + plain(verdict.problem.partition("\n")[0].rstrip(":"))
    elif verdict.written:
        yield f"{name}: {plain(verdict.written)}"
    elif verdict.comparison and isinstance(run, Run):
        yield from _comparison_lines(run, verdict.comparison)
    elif verdict.drifts:
        yield f"FAILED {name}: {len(verdict.drifts)} values left the baseline's interval"
        yield first_few([plain(str(drift)) for drift in verdict.drifts])
    elif verdict.drifts is not None:
        yield f"{name}: no drift"


def _comparison_lines(run: Run, comparison: Comparison) -> Iterator[str]:
    changed = f"{comparison.changed_answers:,} of {len(run.items):,} answers changed"
    if run.is_narrowed:
        changed += f" (a narrowed run: the data set has {run.provenance['yes_no_questions']:,})"
    if failed := comparison.regressions:
        yield f"FAILED {label(run)}: regressed in {len(failed)} of {len(comparison.checked)} checks; {changed}"
        yield f"  {failed[0].headline}"
        yield from (f"  {line}" for line in bias_against_baseline(comparison))
    else:
        yield f"{label(run)}: no regression; {changed}"
    if unselected := sum(change.regressed for change in comparison.changes) - len(failed):
        yield f"  {unselected} checks that were not selected would fail"
    if comparison.changed_answers and comparison.changed_settings:
        yield f"  Since the baseline: {plain('; '.join(comparison.changed_settings))}"


def work_line(work: Work) -> str:
    return (
        f"{work.answered:,} answered and {work.cached:,} from the store; {work.clips_encoded:,} clips encoded, "
        f"{work.tokens_prefilled:,} tokens prefilled, model loads: {work.model_loads}"
    )


def _bullets(lines: Iterable[str]) -> str:
    width = max(shutil.get_terminal_size((120, 24)).columns, 80)
    wrapper = textwrap.TextWrapper(width, initial_indent="* ", subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, lines))
