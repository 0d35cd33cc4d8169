from pathlib import Path
from typing import Annotated

import typer

from avconflict.harness.base.options import VALUES
from avconflict.harness.data.prompting import Strictness

from .shared_options import Exact, Tolerance, Videos


def report(
    results: Annotated[list[Path], typer.Argument(help="Results files, baselines, or folders of them")],
    html: Annotated[Path | None, typer.Option(metavar="FILE", help=VALUES["html"][1])] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help=VALUES["markdown"][1])] = None,
    artifacts: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the figures, and the tables as LaTeX and CSV, here")
    ] = None,
    baselines: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Judge the results against these, and show the old answers")
    ] = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="The question file, to find its clips. Repeatable")
    ] = None,
    videos: Videos = None,
    tolerance: Tolerance = Strictness.tolerance,
    exact: Exact = False,
) -> None:
    """Print and write reports of stored results. Exits 0 whatever the verdict, and 2 on bad input."""
    from avconflict.harness.report.outputs import Outputs
    from avconflict.harness.stored import report_on

    outputs = Outputs(html, markdown, artifacts)
    for block in report_on(results, outputs, baselines, Strictness(tolerance, exact), data or [], videos):
        print(block, flush=True)
