import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import Options

from .shared_options import path_option, with_options

FAULTS_FOUND = 1
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

data = typer.Typer(
    help="Build a conflict benchmark from your clips, or check or export a question file.", no_args_is_help=True
)


@data.command()
def swap(
    source: Annotated[Path, Argument(help="A folder of clips, perhaps with a subfolder per class, or a table")],
    out: Annotated[Path, path_option("DIR", "A new folder")],
    videos: Annotated[Path | None, path_option("DIR", "Where the table's clips are")] = None,
    names: Annotated[Path | None, path_option("FILE", "A table of class, seen_as and heard_as")] = None,
    ask: Annotated[
        list[str] | None,
        Option(metavar="KIND=TEXT", help="Your own wording for heard, seen or matching, as in 'seen=Is {} shown?'"),
    ] = None,
    test_share: Annotated[float | None, Option(help="Hold this share out, as test.json beside train.json")] = None,
    min_distance: Annotated[float | None, Option(help="The least cosine distance of two labels in conflict")] = None,
    embedder: Annotated[str, Option(metavar="MODEL", help="The hub id or folder that measures it")] = EMBEDDER,
    severe: Annotated[bool, Option("--severe", help="SOURCE is AVHBench's file: cut out its severe conflicts")] = False,
    seed: int = 0,
) -> None:
    """Build a balanced conflict benchmark by swapping sound between clips whose meanings are far apart."""
    from avconflict.harness.datatools.severe import cut_severe
    from avconflict.harness.datatools.swap import swap as build

    if test_share is not None and not 0 < test_share < 1:
        raise InputError(f"--test-share must be between 0 and 1, not {test_share:g}")
    if min_distance is not None and not 0 <= min_distance <= 2:
        raise InputError(f"--min-distance must be from 0 to 2, not {min_distance:g}")
    if severe and (videos or test_share or names or ask):
        raise InputError("--severe only selects questions, so it takes no --videos, --test-share, --names or --ask")
    if videos and source.is_dir():
        raise InputError(f"--videos goes with a table, but {source} is a folder")
    _clean_up_if_terminated()
    embed = partial(_embed, embedder)
    if severe:
        print(cut_severe(source, out, embed, min_distance))
        return
    built = build(
        source,
        out,
        embed,
        videos=videos,
        min_distance=min_distance,
        test_share=test_share,
        names=names,
        ask=ask or (),
        seed=seed,
        preview=partial(print, flush=True),
    )
    print(built)


def _clean_up_if_terminated() -> None:
    """An exception, unlike the default, lets the unfinished output be removed."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _embed(model: str, texts: Sequence[str]) -> Any:
    from avconflict.models.sentences import embed_sentences

    return embed_sentences(model, texts)


@data.command()
@with_options("videos", "suffix", "qa_suffix", "template", system_prompt="Default: none, so the trainer's own")
def export(
    options: Options,
    source: Annotated[str, Argument(metavar="FILE", help="A question file, or a folder that `data swap` wrote")],
    to: Annotated[Literal["ms-swift", "llama-factory"], Option(case_sensitive=False, help="The trainer")],
    out: Annotated[Path, path_option("DIR", "A new folder")],
) -> None:
    """Write a training set for another trainer, worded as the suites ask, without any held-out clip."""
    from avconflict.harness.datatools.export import export as run

    _clean_up_if_terminated()
    print(run(source, out, to, options))


@data.command()
@with_options("videos")
def check(
    options: Options,
    files: Annotated[list[str], Argument(metavar="FILE...", help="Question files. Each two are compared for overlap")],
    media: Annotated[bool, Option(help="Decode every clip")] = True,
    as_json: Annotated[bool, Option("--json", help="Print every finding as JSON")] = False,
) -> None:
    """Report skew, repeats, what the wording gives away, overlap and bad media. Exits 1 on a fault, 2 on bad input."""
    from avconflict.harness.data.datasets import load_dataset
    from avconflict.harness.datatools import check_report
    from avconflict.harness.datatools.check import check as run

    findings = run([load_dataset(file, videos=options.videos) for file in files], media=media)
    print(check_report.as_json(findings) if as_json else check_report.as_text(findings))
    if findings.faults:
        raise typer.Exit(FAULTS_FOUND)
