from pathlib import Path
from typing import Annotated

import typer

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.prompting import Strictness

from .shared_options import Exact, Tolerance

REGRESSED = 1


def diff(
    old: Annotated[Path, typer.Argument(help="A baseline, a results file, or a folder of them")],
    new: Annotated[Path, typer.Argument(help="The same, to judge against OLD")],
    tolerance: Tolerance = Strictness.tolerance,
    exact: Exact = False,
) -> None:
    """Compare two sets of results as the gate does. Exits 1 on a regression and 2 on bad input."""
    from avconflict.harness.diff import diff_runs
    from avconflict.harness.report.summary import diff_summary

    result = diff_runs(old, new, Strictness(tolerance, exact))
    if summary := diff_summary(result):
        print(summary)
    if problems := [verdict.problem for _, verdict in result.judged if verdict.problem]:
        raise InputError("\n".join(problems))
    if any(verdict.regressed for _, verdict in result.judged):
        raise typer.Exit(REGRESSED)
