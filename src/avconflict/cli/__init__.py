"""The `avconflict` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys

import typer

from avconflict.cli.ask import ask
from avconflict.cli.cache import cache
from avconflict.cli.data import data
from avconflict.cli.diff import diff
from avconflict.cli.report import report
from avconflict.cli.train import train
from avconflict.harness.errors import InputError

BAD_INPUT = 2

app = typer.Typer(
    help="Benchmark audio-visual LLMs. The suites themselves run under pytest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (ask, diff, report, train, cache):
    app.command()(command)
app.add_typer(data, name="data")


def main() -> None:
    try:
        app(prog_name="avconflict")
    except InputError as error:
        from avconflict.harness.report.text import plain_lines

        print(f"error: {plain_lines(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
