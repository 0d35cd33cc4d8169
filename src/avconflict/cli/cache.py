import time
from pathlib import Path
from typing import Annotated

import typer

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import Options

from .shared_options import with_options


@with_options("cache")
def cache(
    options: Options,
    prune: Annotated[bool, typer.Option("--prune", help="Remove what the options below select")] = False,
    older_than: Annotated[float | None, typer.Option(metavar="DAYS", help="What has not been used for so long")] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The least recently used, until at most this is left, as in 2G")
    ] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="KIND", help="Only this kind, as the table names it. Repeatable"),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Everything")] = False,
) -> None:
    """Show the size of the store and of the towers' features, or prune them."""
    from avconflict.harness.base.text import counted
    from avconflict.harness.compute.cache import KINDS, Pruning, parse_size, size_text
    from avconflict.harness.compute.cache import prune as prune_folder
    from avconflict.harness.compute.store import cache_folder

    is_narrowed = bool(kind) or older_than is not None or max_size is not None
    if not prune and (is_narrowed or everything):
        raise InputError("these options select what to remove; add --prune to remove it")
    if prune and is_narrowed == everything:
        raise InputError("--prune takes either --all, or any of --older-than, --max-size and --kind")
    folder = cache_folder(options.cache)
    try:
        if options.cache and not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
        if prune:
            pruning = Pruning(kind or KINDS, older_than, None if max_size is None else parse_size(max_size))
            removed = prune_folder(folder, pruning)
            size = size_text(sum(own.size for own in removed))
            print(f"Removed {counted(len(removed), 'item')}, about {size}.")
        _show(folder)
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from None


def _show(folder: Path) -> None:
    from tabulate import tabulate

    from avconflict.harness.base.text import escaped
    from avconflict.harness.compute.cache import DAY_SECONDS, KINDS, SIZE_VARIABLE, holdings, open_features, size_text
    from avconflict.harness.compute.features_folder import FEATURES

    found = holdings(folder)
    if not found:
        print(f"{escaped(str(folder))} holds nothing of ours.")
        return
    groups = {kind: [own for own in found if own.kind == kind] for kind in KINDS} | {"total": found}
    rows = [
        (
            kind,
            f"{len(group):,}",
            size_text(sum(own.size for own in group)),
            f"{max(0, time.time() - min(own.used for own in group)) // DAY_SECONDS:,.0f} days",
        )
        for kind, group in groups.items()
        if group
    ]
    headers, alignment = ("Kind", "Items", "Size", "Longest unused"), ("left", "right", "right", "right")
    print(f"{escaped(str(folder))}\n\n{tabulate(rows, headers, colalign=alignment, disable_numparse=True)}")
    if groups[FEATURES]:
        most = size_text(features.max_size if (features := open_features(folder)) else 0)
        print(f"\nRuns keep features up to {most} ({SIZE_VARIABLE}), or half the room on the disk.")
