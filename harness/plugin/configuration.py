"""From pytest's flags and ini keys to Options."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pytest

from ..base.errors import InputError
from ..base.options import ini_key
from ..configuration import Options
from ..data.datasets import DEMO, Dataset, load_dataset
from ..data.own_reader import OwnReader
from ..data.prompting import Inputs, Marking, Prompting, Strictness
from ..mechanism.settings import DEFAULT_SCREEN, ProbeSettings
from ..model.checkpoints import BUILT_IN, PACKAGE_FOLDER
from ..model.decoders import parse_sweep
from ..model.external import Serving, parse_judge
from ..model.specs import parse_model, split_name

Number = TypeVar("Number", int, float)


def read_options(config: pytest.Config) -> Options:
    given = _Given(config)
    baselines = given.path("baselines")
    serving = Serving(
        given["revision"], given.number("timeout", float), given.number("concurrency", int), given["devices"]
    )
    return Options(
        models=[
            parse_model(text, given.folder("model"), serving) for text in dict.fromkeys(given["model"] or BUILT_IN)
        ],
        datasets=[_dataset(text, given) for text in dict.fromkeys(given["data"] or [DEMO])],
        decoders=list(
            dict.fromkeys(decoder for text in given["decoder"] or ["greedy"] for decoder in parse_sweep(text))
        ),
        inputs=Inputs(
            given["system-prompt"],
            given.number("frames", int),
            given["reader"] or "pyav",
            given["mute"],
            given["blank"],
        ),
        prompting=Prompting(
            **_set_only(
                suffix=given["suffix"], qa_suffix=given["qa-suffix"], max_new_tokens=given.number("max-new-tokens", int)
            )
        ),
        marking=Marking(
            OwnReader(given["answer-reader"], given.folder("answer-reader")) if given["answer-reader"] else None,
            given["missing-as-wrong"],
        ),
        strictness=Strictness(**_set_only(tolerance=given.number("tolerance", float), exact=given["exact"])),
        baselines=[baselines] if baselines else [config.rootpath / "baselines", PACKAGE_FOLDER / "baselines"],
        update=bool(config.getoption("av_update")),
        json=given.path("json"),
        html=given.path("html"),
        markdown=given.path("markdown"),
        cache=given.path("cache"),
        devices=given["devices"],
        cluster=given["cluster"],
        dtype=given["dtype"],
        serving=serving,
        judge=parse_judge(given["judge"], serving) if given["judge"] else None,
        probing=_probing(given),
        artifacts=given.path("artifacts"),
        models_are_default=not given["model"],
        decoders_are_default=not given["decoder"],
    )


class _Given:
    """A flag wins over its ini key. Paths in an ini file start at that file."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def __getitem__(self, name: str) -> Any:
        flag = self._config.getoption(ini_key(name))
        try:
            return self._config.getini(ini_key(name)) if flag is None else flag
        except pytest.UsageError as error:
            raise InputError(f"{ini_key(name)}: {error}") from None

    def folder(self, name: str) -> Path:
        from_ini = self._config.getoption(ini_key(name)) is None and self._config.inipath
        return from_ini.parent if from_ini else self._config.invocation_params.dir

    def path(self, name: str) -> Path | None:
        return self.folder(name) / Path(self[name]).expanduser() if self[name] else None

    def number(self, name: str, kind: Callable[[str], Number]) -> Number | None:
        try:
            return None if self[name] is None else kind(str(self[name]))
        except ValueError:
            raise InputError(
                f"--av-{name} must be a {'whole ' if kind is int else ''}number, not {self[name]!r}"
            ) from None


def _dataset(text: str, given: _Given) -> Dataset:
    limit = given.number("limit", int)
    if limit is not None and limit < 1:
        raise InputError(f"--av-limit must be at least 1, not {limit}")
    name, source = split_name(text, given.folder("data"))
    if source != DEMO:
        source = str(given.folder("data") / Path(source).expanduser())
    return load_dataset(source, name, given.path("videos"), limit)


def _probing(given: _Given) -> ProbeSettings:
    screen = given.number("screen", int)
    if screen is None and set(given["model"]) <= set(BUILT_IN):
        screen = DEFAULT_SCREEN
    try:
        strengths = tuple(sorted({*map(float, given["strengths"].split(","))})) if given["strengths"] else None
    except ValueError:
        raise InputError(f"--av-strengths must be numbers between commas, not {given['strengths']!r}") from None
    return ProbeSettings(
        **_set_only(
            questions=given.number("questions", int),
            layers=given["layers"],
            positions=given["positions"],
            screen=screen,
            intervene_layers=given["intervene-layers"],
            strengths=strengths,
        )
    )


def _set_only(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
