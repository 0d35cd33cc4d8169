"""What is printed after a run, and by `avconflict diff` and `avconflict report`."""

import shutil
import textwrap
from collections.abc import Iterable

from ..base.text import escaped
from ..diff import Diff
from ..model.jobs import Work
from ..results.result import Run
from .content import Section, judged_tables
from .verdicts import outcome


def section_summary(section: Section) -> str:
    """The verdicts come last, where a terminal leaves them in view."""
    verdicts = "\n".join(str(own) for own in section.outcomes if own.status != "not gated")
    blocks = [*map(str, [*section.tables, *section.published]), _bullets(section.findings), verdicts]
    return "\n\n".join(filter(None, blocks))


def diff_summary(diff: Diff) -> str:
    """Each regression in full, then its run's table and verdict."""
    blocks = []
    for run, verdict in diff.judged:
        judged = outcome(run, verdict)
        if verdict.comparison and isinstance(run, Run):
            blocks += [f"== {escaped(run.title)}", *judged.details]
            blocks += [str(table) for table in judged_tables([(run, verdict)]) if table.rows]
        if not verdict.problem:
            blocks.append(str(judged))
    blocks += [f"Not compared, since only the old results have it: {escaped(run.title)}" for run in diff.only_old]
    return "\n\n".join(blocks)


def work_line(work: Work) -> str:
    return (
        f"{work.answered:,} answered and {work.cached:,} from the store; {work.clips_encoded:,} clips encoded, "
        f"{work.tokens_prefilled:,} tokens prefilled, model loads: {work.model_loads}"
    )


def _bullets(lines: Iterable[str]) -> str:
    width = max(shutil.get_terminal_size((120, 24)).columns, 80)
    wrapper = textwrap.TextWrapper(width, initial_indent="* ", subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, lines))
