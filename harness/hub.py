"""Finds a model's files, given a folder or a hub id."""

import re
from pathlib import Path

from avconflict.harness.errors import InputError

HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(@(?P<revision>[\w./-]+))?")
# No pickles and no code: only these are downloaded, and only these can change an answer.
MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.model", "*.jinja")


def locate(source: str, *, relative_to: Path = Path(), patterns: tuple[str, ...] = MODEL_FILES) -> Path:
    """The folder that holds `source`. A hub id, with an optional `@revision`, is downloaded once."""
    folder = relative_to / Path(source).expanduser()
    if folder.is_dir():
        return folder.resolve()
    hub_id = HUB_ID.fullmatch(source)
    # `runs/typo` looks like a hub id, but a path that the user mistyped should not leave the machine.
    if not hub_id or folder.parent.is_dir():
        raise InputError(f"{source}: no such model folder")

    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    def snapshot(*, offline: bool) -> Path:
        repo, revision = hub_id["repo"], hub_id["revision"]
        return Path(snapshot_download(repo, revision=revision, allow_patterns=list(patterns), local_files_only=offline))

    try:
        if re.fullmatch(r"[0-9a-f]{40}", hub_id["revision"] or ""):
            # A commit never changes, so a whole copy needs no visit to the hub.
            try:
                return snapshot(offline=True)
            except LocalEntryNotFoundError:
                pass
        return snapshot(offline=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{source}: not a folder, and it could not be had from the hub: {cause}") from None


def model_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in MODEL_FILES for path in folder.glob(pattern))
