"""The state that a stopped run resumes from, and whether it is this run's."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch.optim import Optimizer

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.text import listed
from avconflict.harness.model.variants import TrainingRecord
from avconflict.models.tensors import write_tensors

STATE_FILE = "unfinished.state"
STATE_SCHEMA = "2"
FREE_TO_CHANGE = ("save_every", "micro_batch_size", "gradient_checkpointing")


def identity_of(record: TrainingRecord) -> str:
    """All that the weights depend on, under the names that a message gives."""
    settings = {name: value for name, value in record.settings.items() if name not in FREE_TO_CHANGE}
    inputs = {"method": record.stage, "model": record.started_from, "data": record.data["fingerprint"]}
    return json.dumps(inputs | settings)


def saved_step(folder: Path, identity: str) -> int:
    """The number of steps done, or 0 if there is no state."""
    path = folder / STATE_FILE
    if not path.exists():
        return 0
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: cannot be read, so the run cannot resume; choose another --out: {error}") from None
    if metadata.get("schema") != STATE_SCHEMA:
        raise InputError(f"{folder}: holds another release's unfinished run; finish it with that, or use another --out")
    then, now = json.loads(metadata["identity"]), json.loads(identity)
    if changed := [name for name in then | now if then.get(name) != now.get(name)]:
        was = (own if own in ("model", "data") else f"{own} (it was {then.get(own, 'unset')})" for own in changed)
        raise InputError(
            f"{folder}: holds an unfinished run with other data or settings: {listed(was)}; use those, or another --out"
        )
    return int(metadata["step"])


def save_state(folder: Path, identity: str, step: int, weights: Mapping[str, Tensor], optimizer: Optimizer) -> None:
    """As one file that is replaced whole."""
    tensors = {f"weights/{name}": tensor for name, tensor in weights.items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
    write_tensors(folder / STATE_FILE, tensors, {"schema": STATE_SCHEMA, "identity": identity, "step": str(step)})


@torch.no_grad()
def load_state(folder: Path, weights: Mapping[str, Tensor], optimizer: Optimizer) -> None:
    moments: dict[int, dict[str, Tensor]] = {}
    for key, tensor in load_file(folder / STATE_FILE).items():
        kind, _, name = key.partition("/")
        if kind == "weights":
            weights[name].copy_(tensor)
        else:
            index, _, moment = name.partition("/")
            moments.setdefault(int(index), {})[moment] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
