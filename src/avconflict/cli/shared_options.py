"""Options that commands share with the pytest plugin, whose help texts they use."""

from pathlib import Path
from typing import Annotated, Any

import typer

from avconflict.harness.base.options import SWITCHES, VALUES


def _value(name: str) -> Any:
    metavar, text = VALUES[name]
    return typer.Option(f"--{name}", metavar=metavar, help=text, show_default=False)


def _switch(name: str) -> Any:
    return typer.Option(f"--{name}", help=SWITCHES[name])


Videos = Annotated[Path | None, _value("videos")]
Cache = Annotated[Path | None, _value("cache")]
Devices = Annotated[str | None, _value("devices")]
Cluster = Annotated[str | None, _value("cluster")]
Dtype = Annotated[str | None, _value("dtype")]
SystemPrompt = Annotated[str | None, _value("system-prompt")]
Frames = Annotated[int | None, _value("frames")]
Reader = Annotated[str, _value("reader")]
Revision = Annotated[str | None, _value("revision")]
Timeout = Annotated[float | None, _value("timeout")]
Concurrency = Annotated[int | None, _value("concurrency")]
Tolerance = Annotated[float, _value("tolerance")]
Exact = Annotated[bool, _switch("exact")]
Mute = Annotated[bool, _switch("mute")]
Blank = Annotated[bool, _switch("blank")]
