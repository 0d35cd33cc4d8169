"""Models that only return text: how they are named, and which settings each kind can honour."""

import math
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import entry_points
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

from ..base.errors import InputError
from ..data.prompting import Inputs
from .decoders import Decoder

WORKER, ENDPOINT, PYTHON = "worker", "openai", "python"
ENTRY_POINT_GROUP = "avconflict.models"
KEY_VARIABLE = "AVCONFLICT_API_KEY"
JUDGE_KEY_VARIABLE = "AVCONFLICT_JUDGE_API_KEY"
HONOURED_INPUTS = {
    WORKER: ("system_prompt", "frames", "mute", "blank"),
    ENDPOINT: ("system_prompt", "frames", "mute", "blank"),
    PYTHON: ("reader", "mute", "blank"),
}
CLIP_SECONDS = 600
MAX_CLIP_SECONDS = 86_400
LOADING_FACTOR = 6
CONCURRENCY = 8
MAX_CONCURRENCY = 256
_MODEL_AT_URL = re.compile(r"(?P<model>.+?)@(?P<url>https?://\S+)")
_MODULE_AND_ATTRIBUTE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


@dataclass(frozen=True)
class Serving:
    """How the user wants such models run. None means that they did not say."""

    revision: str | None = None
    timeout: float | None = None
    concurrency: int | None = None
    devices: str | None = None

    def __post_init__(self) -> None:
        if self.revision is not None and not self.revision.strip():
            raise InputError("the revision is empty; give a text that changes whenever the model does")
        if self.timeout is not None and (math.isnan(self.timeout) or not 0 < self.timeout <= MAX_CLIP_SECONDS):
            raise InputError(f"the timeout must be above 0 and at most {MAX_CLIP_SECONDS} s, not {self.timeout:g}")
        if self.concurrency is not None and not 1 <= self.concurrency <= MAX_CONCURRENCY:
            raise InputError(f"the concurrency must be from 1 to {MAX_CONCURRENCY}, not {self.concurrency}")

    @property
    def clip_seconds(self) -> float:
        return self.timeout or CLIP_SECONDS

    @property
    def loading_seconds(self) -> float:
        return LOADING_FACTOR * self.clip_seconds

    @property
    def requests_at_once(self) -> int:
        return self.concurrency or CONCURRENCY


@dataclass(frozen=True)
class External:
    kind: str
    name: str
    """The default NAME. Messages use it too, since a command may hold a secret."""
    target: tuple[str, ...]
    """A command's words, or a served model and its URL, or MODULE:ATTR alone."""
    folder: Path
    """Where its module and its relative paths are looked for."""
    serving: Serving = Serving()


def parse_external(source: str, folder: Path, serving: Serving) -> External | None:
    kind, colon, rest = source.partition(":")
    if colon and kind in _PARSERS:
        return External(kind, *_PARSERS[kind](rest), folder.absolute(), serving)
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=source):
        return External(PYTHON, source, _parse_python(entry.value)[1], folder.absolute(), serving)
    return None


def parse_judge(text: str, serving: Serving) -> External:
    if not text.startswith(f"{ENDPOINT}:"):
        raise InputError("a judge is given as openai:MODEL@URL, as in openai:my-judge@http://localhost:8000/v1")
    name, target = _parse_endpoint(text.partition(":")[2], JUDGE_KEY_VARIABLE)
    return External(ENDPOINT, name, target, Path(), serving)


def _parse_worker(command: str) -> tuple[str, tuple[str, ...]]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"worker:COMMAND: the command cannot be split into words: {error}") from None
    if not words:
        raise InputError("worker:COMMAND: the command is empty")
    scripts = [Path(word).stem for word in words if word.endswith((".py", ".sh"))]
    modules = [word.rpartition(".")[2] for flag, word in pairwise(words) if flag == "-m"]
    name = [*scripts, *modules, Path(words[0]).name][0]
    return name, tuple(str(Path(word).expanduser()) if word.startswith("~/") else word for word in words)


def _parse_endpoint(text: str, key_variable: str = KEY_VARIABLE) -> tuple[str, tuple[str, ...]]:
    """No message repeats the text, which may hold a password."""
    found = _MODEL_AT_URL.fullmatch(text)
    try:
        address = urlsplit(found["url"] if found else "")
        is_valid = bool(address.hostname) and address.port != 0
    except ValueError:
        is_valid = False
    if not found or not is_valid:
        raise InputError("an endpoint is given as openai:MODEL@URL, as in openai:my-model@http://localhost:8000/v1")
    if any(mark in found["url"] for mark in "@?#"):
        raise InputError(f"an endpoint's URL cannot hold a user, a password or a query; put the key in {key_variable}")
    return Path(found["model"]).name or ENDPOINT, (found["model"], found["url"].rstrip("/"))


def _parse_python(target: str) -> tuple[str, tuple[str, ...]]:
    if not _MODULE_AND_ATTRIBUTE.fullmatch(target):
        raise InputError(f"python:{target}: expected python:MODULE:ATTR, as in python:my_model:MyModel")
    return target.replace(":", "."), (target,)


_PARSERS: dict[str, Callable[[str], tuple[str, tuple[str, ...]]]] = {
    WORKER: _parse_worker,
    ENDPOINT: _parse_endpoint,
    PYTHON: _parse_python,
}


def refuse_ignored_settings(
    models: Sequence[External | None], serving: Serving, inputs: Inputs, decoders: Sequence[Decoder], dtype: str | None
) -> None:
    """In `models`, None stands for a model of any other kind."""
    kinds = {model.kind if model else None for model in models}
    if kinds == {None} and (serving.revision or serving.timeout):
        raise InputError("a revision or a timeout applies only to worker:, openai: and python: models")
    if ENDPOINT not in kinds and serving.concurrency:
        raise InputError("the concurrency applies only to openai: models")
    if kinds == {ENDPOINT} and serving.devices:
        raise InputError("an endpoint runs on its server's devices, so they cannot be chosen here")
    changed = [name for name, value in asdict(inputs).items() if value != getattr(Inputs, name)]
    for model in filter(None, models):
        refused = [f"the decoder {decoder}" for decoder in decoders if decoder != Decoder()]
        refused += [
            f"the {name.replace('_', ' ')} setting" for name in changed if name not in HONOURED_INPUTS[model.kind]
        ]
        refused += ["the dtype setting"] if dtype else []
        if refused:
            raise InputError(f"{model.name}: {refused[0]} cannot be applied to {model.kind}: models")
