"""Runs jobs for a model that only returns text. The replica serves that model and no other."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pkgutil import resolve_name

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement, torch_build
from avconflict.harness.compute.replicas import scratch_folder
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.descriptions import Description, weight_files
from avconflict.harness.model.external import ENDPOINT, PYTHON, WORKER, External
from avconflict.harness.model.jobs import Job, Outcome

from .answering import Answering
from .interface import ModelUnusable
from .own_code import OwnCode

KINDS = {WORKER: "worker:Worker", ENDPOINT: "endpoint:Endpoint", PYTHON: "python_object:PythonObject"}


class RunningModel(Answering):
    def __init__(self, model: External, inputs: Inputs, placement: Placement) -> None:
        self.uncounted_loads = int(model.kind != ENDPOINT)
        if placement.kind == "cuda" or model.serving.devices:
            os.environ |= device_variables(placement.devices)
        self._held = ExitStack()
        self.code = OwnCode(self._held.enter_context(scratch_folder())) if model.kind != ENDPOINT else None
        if self.code:
            self.code.watch_this_process()
        started = file_time()
        try:
            loaded = resolve_name(f"{__package__}.{KINDS[model.kind]}")(model, inputs)
        except ModelUnusable as error:
            raise InputError(f"{model.name}: {error}") from None
        super().__init__(loaded, description_of(model, loaded, started))


def file_time() -> float:
    return time.time() - 0.02  # File times come from a coarser clock, which lags by up to a tick.


def description_of(model: External, loaded: object, started: float) -> Description:
    hears, weights = getattr(loaded, "hears", True), getattr(loaded, "weights", None) or []
    if isinstance(weights, str | os.PathLike):
        weights = [weights]
    if not isinstance(hears, bool):
        raise InputError(f"{model.name}: `hears` must be true or false, not {hears!r:.100}")
    if not isinstance(weights, list | tuple) or not all(isinstance(path, str | os.PathLike) for path in weights):
        raise InputError(f"{model.name}: `weights` must be a list of paths, not {weights!r:.100}")
    optional = getattr(loaded, "optional", ())
    if not isinstance(optional, list | tuple) or not all(sense in ("video", "audio") for sense in optional):
        raise InputError(f'{model.name}: `optional` must be a list of "video" and "audio", not {optional!r:.100}')
    if not isinstance(takes_before := getattr(loaded, "takes_before", False), bool):
        raise InputError(f"{model.name}: `takes_before` must be true or false, not {takes_before!r:.100}")
    files, code = weight_files(model, weights), getattr(loaded, "code", [])
    requests = getattr(loaded, "requests", "") if model.kind == ENDPOINT else ""
    return Description(model, hears, files, code, started, tuple(optional), takes_before, requests=requests)


def device_variables(devices: Sequence[str]) -> dict[str, str]:
    """Those that show a process only these devices. ROCm reads CUDA's variable, unless its own is set."""
    is_own = torch_build().get("hip") and "HIP_VISIBLE_DEVICES" in os.environ
    name = "HIP_VISIBLE_DEVICES" if is_own else "CUDA_VISIBLE_DEVICES"
    return {name: visible_devices(devices, os.environ.get(name))}


def visible_devices(devices: Sequence[str], users: str | None) -> str:
    """CUDA_VISIBLE_DEVICES for one replica, whose device numbers count within the user's own list."""
    numbers = [device.removeprefix("cuda:") for device in devices if device.startswith("cuda:")]
    return ",".join(users.split(",")[int(number)].strip() if users else number for number in numbers)


_running: dict[External, RunningModel] = {}
_starting = threading.Lock()


def _started(model: External, inputs: Inputs, placement: Placement) -> RunningModel:
    with _starting:
        if model not in _running:
            _running[model] = RunningModel(model, inputs, placement)
        return _running[model]


def describe(task: tuple[External, Inputs], placement: Placement) -> Description:
    return _started(*task, placement).description


def run(task: tuple[Description, Inputs, Job], placement: Placement) -> Outcome:
    """Given what the answers' keys took the model to be, and the inputs that it was started with."""
    expected, inputs, job = task
    running = _started(expected.model, inputs, placement)
    if running.description != expected:
        raise InputError(f"{expected.model.name}: its files or its hearing changed during the run")
    outcome = Outcome()
    outcome.work.model_loads, running.uncounted_loads = running.uncounted_loads, 0
    for wanted in job.clips:
        outcome.replies |= running.answer(wanted)
    outcome.code = running.code.so_far() if running.code else set()
    return outcome
