"""The state of an unfinished run, as one file that is replaced whole."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.writing import replacing

STATE_FILE = "unfinished.state"


def saved_step(folder: Path, identity: str) -> int:
    """The number of steps done, or 0 if there is no state. `identity` covers all that the weights depend on."""
    path = folder / STATE_FILE
    if not path.exists():
        return 0
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    if metadata["identity"] != identity:
        raise InputError(f"{folder}: holds an unfinished run with other data or settings; use those, or another --out")
    return int(metadata["step"])


def save_state(
    folder: Path, identity: str, step: int, weights: Mapping[str, torch.Tensor], optimizer: torch.optim.Optimizer
) -> None:
    tensors = {f"weights/{name}": tensor.detach().contiguous() for name, tensor in weights.items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor.contiguous() for name, tensor in moments.items()}
    with replacing(folder / STATE_FILE) as scratch:
        scratch.write_bytes(save(tensors, {"identity": identity, "step": str(step)}))


@torch.no_grad()
def load_state(folder: Path, weights: Mapping[str, torch.Tensor], optimizer: torch.optim.Optimizer) -> None:
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in load_file(folder / STATE_FILE).items():
        kind, _, name = key.partition("/")
        if kind == "weights":
            weights[name].copy_(tensor)
        else:
            index, _, moment = name.partition("/")
            moments.setdefault(int(index), {})[moment] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
