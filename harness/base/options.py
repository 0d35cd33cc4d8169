"""Every option, once. Each is `--av-name` and `av_name` in pytest, `--name` in commands, and `name=` in Python."""
# ruff: noqa: RUF009 (each call makes a field)

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from .errors import InputError

NAMED = "NAME[:key=value,...]"
MAX_FRAMES = 1024
BUDGET = ("fps", "max_frames", "max_pixels", "max_seconds", "max_sound_seconds", "makers_inputs")


def _option(metavar: str, text: str, default: object = None, **limits: object) -> Any:
    """`limits` are pydantic's."""
    shown = ",".join(str(part).strip() for part in (default if isinstance(default, tuple) else [default]))
    text += f". Default: {shown}" if default else ""
    return field(default=default, metadata={"metavar": metavar, "help": text, **limits})


def _switch(text: str) -> Any:
    return _option("", text, False)


@dataclass(frozen=True)
class Options:
    model: tuple[str, ...] = _option("[NAME=]SPEC", "A model; NAME picks its baseline. Default: the suite's own", ())
    data: tuple[str, ...] = _option(
        "[NAME=]FILE", "A question file, demo or demo-choice. Default: the suite's demo", ()
    )
    decoder: tuple[str, ...] = _option(NAMED, "greedy (default), avcd, vcd, vcd-star or mad; a/b sweeps a value", ())
    perturb: tuple[str, ...] = _option(
        NAMED, "A run of its own under mute, blank, withhold, swap, shift, noise or freeze", ()
    )
    videos: Path | None = _option("DIR", "Where the clips are. Default: videos/ beside the question file")
    limit: int | None = _option("N", "Use a seeded sample of N clips", ge=1)

    baselines: Path | None = _option("DIR", "Default: baselines/ under the rootdir, then the packaged ones")
    update: bool = _switch("Write the baselines from this run")
    tolerance: float = _option("POINTS", "The smallest change that can fail", 1, ge=0, le=100)
    exact: bool = _switch("Fail on any changed answer")
    json: Path | None = _option("FILE", "Write the results here")
    html: Path | None = _option("FILE", "Write a report here, as one page that opens offline")
    markdown: Path | None = _option("FILE", "Write a summary here, for a CI job or a pull request")
    artifacts: Path | None = _option("DIR", "Write figures, tables as LaTeX and CSV, and fitted interventions here")

    suffix: str = _option("TEXT", "Added to Yes/No questions", " Answer yes or no.")
    qa_suffix: str = _option("TEXT", "Added to open questions", " Answer the question using a single word or phrase.")
    template: str | None = _option("TEXT|FILE", "Words choice questions, with {question}, {options} and perhaps {clip}")
    rotate: bool = _switch("Ask each choice question again with its options moved on by one place")
    max_new_tokens: int | None = _option("N", "Default: 8 for Yes/No, 64 for others, 4096 for reasoning", ge=1)
    system_prompt: str | None = _option("TEXT", "Default: the model's own")
    frames: int | None = _option(
        "N", "Frames taken from each clip. Default: the model's own number", ge=1, le=MAX_FRAMES
    )
    fps: float | None = _option("RATE", "Frames taken per second. Default: the model's own rule", gt=0, le=1000)
    max_frames: int | None = _option("N", "Take at most N frames. Default: the model's own cap", ge=2, le=MAX_FRAMES)
    max_pixels: int | None = _option("N", "Shrink each frame to at most N pixels. Default: the model's own", ge=4096)
    max_seconds: float | None = _option("SECONDS", "Give only so much of each clip's start. Default: all", ge=1, le=1e6)
    max_sound_seconds: float | None = _option("SECONDS", "The same, for the sound alone", ge=1, le=1e6)
    makers_inputs: bool = _switch("Give Qwen-Omni and Gemma 4 the very inputs of their makers' examples")
    reader: Literal["pyav", "decord"] = _option("NAME", "What decodes frames: pyav or decord", "pyav")
    mute: bool = _switch("Replace the sound with silence, and gate against the usual baseline")
    blank: bool = _switch("Replace the picture with black, and gate against the usual baseline")

    answer_reader: str | None = _option("MODULE:FUNCTION", "Your own function from a text to its final answer, or None")
    missing_as_wrong: bool = _switch("Count a question without an answer as wrong, instead of failing the run")
    judge: str | None = _option("openai:MODEL@URL", "A language model that also scores captions and open answers")

    cache: Path | None = _option("DIR", "Where answers are stored. Default: the user's cache folder")
    devices: str | None = _option("LIST", "One replica each, as in cpu, 0,1 or 0+1. Default: every GPU, MPS or the CPU")
    cluster: str | None = _option("ADDRESS", "Run the replicas on this Dask scheduler's workers, as in tcp://head:8786")
    dtype: str | None = _option("DTYPE", "float32, bfloat16 or float16. Default: bfloat16 if native, else float32")
    revision: str | None = _option("TEXT", "The version of a worker:, openai: or python: model, to reuse its answers")
    timeout: float | None = _option("SECONDS", "Its limit per clip; loading gets 6x. Default: 600", gt=0, le=86_400)
    concurrency: int | None = _option("N", "Requests sent to an openai: model at once. Default: 8", ge=1, le=256)

    questions: int = _option("N", "Mechanism: the size of the label-balanced sample", 100, ge=2)
    layers: str | None = _option("FIRST-LAST", "Mechanism: the layers whose heads are audited. Default: the upper half")
    positions: Literal["all", "text"] = _option("WHICH", "Mechanism: ablate at all positions, or only at text", "all")
    screen: int | None = _option("N", "Mechanism: ablate only N heads. Default: all, but 18 for built-ins", ge=0)
    intervene_layers: str | None = _option("FIRST-LAST", "Mechanism: where to steer. Default: as 20-24 is of 28")
    strengths: tuple[float, ...] = _option("LIST", "Mechanism: how hard to steer, each way, and to damp", (0.5, 1))

    folders: Mapping[str, Path] = field(default_factory=dict, compare=False)
    """Where each option's relative paths start, if not at the working folder."""

    def folder(self, name: str) -> Path:
        return self.folders.get(name) or Path.cwd()


DECLARED = {option.name: option for option in fields(Options) if option.metadata}


def read_options(given: Mapping[str, Any], prefix: str = "", folders: Mapping[str, Path] | None = None) -> Options:
    """Checked and converted. None stands for the default, and `prefix` is how flags begin where they were typed."""
    from pydantic import TypeAdapter, ValidationError

    values = {name: value for name, value in given.items() if value is not None}
    if isinstance(values.get("strengths"), str):
        values["strengths"] = values["strengths"].split(",")
    try:
        options = TypeAdapter(Options).validate_python(values | {"folders": folders or {}})
    except ValidationError as error:
        first = error.errors()[0]
        name = prefix + str(first["loc"][0]).replace("_", "-" if prefix else "_")
        is_whole = first["type"] in ("int_parsing", "int_from_float")
        cause = "must be a whole number" if is_whole else first["msg"].replace("Input should", "must")
        raise InputError(f"{name} {cause}, not {first['input']!r}") from None
    for other in ("fps", "max_frames"):
        if options.frames and getattr(options, other):
            name = prefix + other.replace("_", "-" if prefix else "_")
            raise InputError(f"{prefix}frames fixes the number of frames, so it cannot be combined with {name}")
    paths: dict[str, Any] = {
        name: options.folder(name) / user_path(str(path)) if values[name] != "" else None
        for name, path in vars(options).items()
        if isinstance(path, Path)
    }
    return replace(options, **paths)


def user_path(text: str) -> Path:
    """With `~` expanded. As in a shell, `~name` stays as it is if there is no such user."""
    try:
        return Path(text).expanduser()
    except (RuntimeError, ValueError):
        return Path(text)
