import json
from pathlib import Path
from typing import Annotated

import typer

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.prompting import OPEN_TOKENS, Inputs, Prompt

from .shared_options import (
    Blank,
    Cache,
    Cluster,
    Concurrency,
    Devices,
    Dtype,
    Frames,
    Mute,
    Reader,
    Revision,
    SystemPrompt,
    Timeout,
)

TOP = 5


def ask(
    model: Annotated[str, typer.Argument(help="A built-in name, a hub id, a folder, or another model spec")],
    clip: Annotated[Path, typer.Argument(help="A video file, or a sound file")],
    questions: Annotated[list[str], typer.Argument(help="Sent as typed")],
    sound: Annotated[Path | None, typer.Option(metavar="FILE", help="Heard in place of the video's own sound")] = None,
    decoder: Annotated[str, typer.Option(metavar="NAME[:key=value,...]")] = "greedy",
    max_new_tokens: Annotated[int, typer.Option(min=1, help="The longest answer")] = OPEN_TOKENS,
    top: Annotated[
        int | None,
        typer.Option(min=0, metavar="K", help=f"With --json, give each step's K best tokens. Default: {TOP}"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list with one object per question")] = False,
    system_prompt: SystemPrompt = None,
    frames: Frames = None,
    reader: Reader = Inputs.reader,
    mute: Mute = False,
    blank: Blank = False,
    cache: Cache = None,
    devices: Devices = None,
    cluster: Cluster = None,
    dtype: Dtype = None,
    revision: Revision = None,
    timeout: Timeout = None,
    concurrency: Concurrency = None,
) -> None:
    """Ask a model about one clip."""
    from avconflict.harness.base.text import escaped_lines
    from avconflict.harness.compute.store import cache_folder, open_store
    from avconflict.harness.media.clip_files import ClipFiles
    from avconflict.harness.model.decoders import parse_decoder
    from avconflict.harness.model.external import Serving, refuse_ignored_settings
    from avconflict.harness.model.jobs import Failure
    from avconflict.harness.model.runner import Answerer, Ask
    from avconflict.harness.model.specs import parse_model

    serving = Serving(revision, timeout, concurrency, devices)
    spec, chosen = parse_model(model, serving=serving), parse_decoder(decoder)
    if spec.has_fixed_answers:
        raise InputError(f"{model}: holds fixed answers to a data set, and cannot be asked about a clip")
    inputs = Inputs(system_prompt, frames, reader, mute, blank)
    refuse_ignored_settings([spec.external], serving, inputs, [chosen], dtype)
    if spec.external and top:
        raise InputError(f"{spec.name}: it only returns text, so --top has no tokens to show")
    checkpoint = spec.checkpoint()
    with open_store(cache_folder(cache)) as store:
        answerer = Answerer(store, inputs, devices, dtype, TOP if top is None else top, cluster)
        path = clip.absolute()
        with answerer:
            files = ClipFiles(path, sound.absolute()) if sound else answerer.files_of(path)
            replies = answerer.answer(
                [Ask(checkpoint, chosen, files, Prompt(text, max_new_tokens)) for text in questions]
            )

    rows = []
    for question, reply in zip(questions, replies, strict=True):
        if isinstance(reply, Failure):
            raise InputError(f"no answer to {question!r}: {reply.cause}")
        details = {name: value for name, value in vars(reply).items() if name != "text"}
        rows.append({"question": question, "answer": reply.text, **details})
    if not answerer.hears(checkpoint):
        alone = "" if files.picture else ", so it was asked with the text alone"
        typer.echo(f"note: {spec.name} cannot hear{alone}", err=True)
    if as_json:
        print(json.dumps(rows))
    else:
        lines = [row["answer"] if len(rows) == 1 else f"{row['question']}\n  {row['answer']}" for row in rows]
        print(escaped_lines("\n".join(lines)))
