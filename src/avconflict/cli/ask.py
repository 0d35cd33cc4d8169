import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import BUDGET, Options

from .shared_options import errors_in_own_flags, path_option, with_options

TOP = 5


@with_options(
    *("system_prompt", "frames", "reader", "mute", "blank"),
    *BUDGET,
    *("cache", "devices", "cluster", "dtype", "revision", "timeout", "concurrency"),
    decoder="greedy (default), avcd, vcd, vcd-star or mad",
    perturb="Change the clip, as with mute or blank",
    max_new_tokens="The longest answer. Default: 64",
)
@errors_in_own_flags()
def ask(
    options: Options,
    model: Annotated[str, typer.Argument(help="A built-in name, a hub id, a folder, or another model spec")],
    clip: Annotated[Path, typer.Argument(help="A video file, or a sound file")],
    questions: Annotated[list[str], typer.Argument(help="Sent as typed")],
    sound: Annotated[Path | None, path_option("FILE", "Heard in place of the video's own sound")] = None,
    top: Annotated[
        int | None,
        typer.Option(min=0, metavar="K", help=f"With --json, give each step's K best tokens. Default: {TOP}"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list with one object per question")] = False,
) -> None:
    """Ask a model about one clip."""
    from avconflict.harness.base.text import escaped_lines
    from avconflict.harness.configuration import Configuration
    from avconflict.harness.media.clip_files import ClipFiles
    from avconflict.harness.model.runner import Runner

    configuration = Configuration(replace(options, model=(model,)))
    asked = configuration.model(model)
    setup = configuration.setup(("greedy", *options.decoder)[-1], (None, *options.perturb)[-1])
    if top and not asked.has_logits:
        raise InputError(f"{asked.name}: it only returns text, so --top has no tokens to show")
    with closing(Runner(options, TOP if top is None else top)) as runner, runner:
        files = ClipFiles(clip.absolute(), sound.absolute()) if sound else runner.files_of(clip.absolute())
        (files,) = runner.under(setup, {"": files}, None).values()
        answers = runner.ask(asked, setup, files, questions)
    if not asked.hears:
        alone = "" if files.picture else ", so it was asked with the text alone"
        typer.echo(f"note: {asked.name} cannot hear{alone}", err=True)
    pairs = list(zip(questions, answers, strict=True))
    if as_json:
        details = [{name: value for name, value in vars(answer).items() if name != "text"} for answer in answers]
        print(
            json.dumps([{"question": q, "answer": a.text, **own} for (q, a), own in zip(pairs, details, strict=True)])
        )
    else:
        print(escaped_lines("\n".join(a.text if len(pairs) == 1 else f"{q}\n  {a.text}" for q, a in pairs)))
