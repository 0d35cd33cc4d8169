from dataclasses import replace
from typing import Annotated

import typer

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import DECLARED, Options

from .shared_options import in_own_flags, with_options, withdrawing

UNANSWERED = 1
NOT_TAKEN = ("model", "baselines", "update", "tolerance", "exact", "mute", "blank")


@withdrawing
@with_options(
    *(name for name in DECLARED if name not in NOT_TAKEN),
    mute="Replace the sound with silence",
    blank="Replace the picture with black",
)
def evaluate(
    options: Options,
    models: Annotated[
        list[str],
        typer.Argument(metavar="[NAME=]MODEL...", help="A model spec, or a training run's folder for its checkpoints"),
    ],
    task: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="yes-no, choice, senses, captions, qa, an analysis or your own. Default: the one that the file is for",
        ),
    ] = None,
) -> None:
    """Score models and say which is better. Exits 1 if an answer is missing, and 2 on bad input."""
    from avconflict.harness.base.allocation import rare_collections
    from avconflict.harness.configuration import Configuration
    from avconflict.harness.report.outputs import Outputs
    from avconflict.harness.ungated import evaluate_models, hints, shown_and_written

    outputs = Outputs.of(options)
    with rare_collections():
        try:
            configuration = Configuration(replace(options, model=tuple(models)))
            report, work = evaluate_models(configuration, task or (), outputs)
        except InputError as error:
            outputs.report_error(error := InputError(in_own_flags(str(error))))
            raise error from None
        blocked = [verdict for verdict in report.verdicts if verdict.is_blocked]
        errors = ["\n".join([f"error: {own.reason}", *own.details]) for own in blocked[:1]]
        for block in shown_and_written(report, outputs, configuration.clips, work, [*hints(configuration), *errors]):
            print(in_own_flags(block), flush=True)
    if blocked:
        raise typer.Exit(UNANSWERED)
