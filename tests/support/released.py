"""Observations of the product through its documented interfaces alone, so that any release can be asked for them."""

import importlib.metadata
import json
import shutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

from avconflict.cli import app
from avconflict.harness.compute.store import Store
from avconflict.harness.data.datasets import DEMO_FILE
from avconflict.harness.mechanism.study import open_study

VERSION_1 = Path(__file__).parents[1] / "data" / "stored" / "1"
ASKED = {
    "greedy": [],
    "penalised": ["--decoder=greedy:repetition_penalty=1.5"],
    "avcd": ["--decoder=avcd:alpha=0.5,tau=inf,form=eq11"],
    "vcd": ["--decoder=vcd:seed=3"],
    "vcd-star": ["--decoder=vcd-star"],
    "mad": ["--decoder=mad"],
    "mute": ["--mute"],
    "blank": ["--blank"],
    "settings": ["--frames=4", "--system-prompt=Be brief.", "--dtype=bfloat16", "--max-new-tokens=3"],
}


class LookedUp(Exception):
    pass


def store_keys(folder, asked=ASKED):
    """The first key that each request looks up. No model is loaded, so its weights can be any bytes."""
    model = folder / "model"
    model.mkdir()
    (model / "config.json").write_text(json.dumps({"model_type": "gemma4", "audio_config": {"layers": 1}}))
    (model / "model.safetensors").write_bytes(b"\x02\0\0\0\0\0\0\0{}")
    clip, real_get, keys = min((DEMO_FILE.parent / "videos").iterdir()), Store.get, []

    def get(store, wanted):
        if found := sorted(key for key in wanted if key.startswith(("answer:", "probe:"))):
            keys.append(found[0])
            raise LookedUp
        return real_get(store, wanted)

    with (
        mock.patch.object(Store, "get", lambda store, wanted: get(store, list(wanted))),
        mock.patch.object(importlib.metadata, "distribution", return_value=mock.Mock(version="1.0")),
    ):
        for options in asked.values():
            common = ["--top=0", "--devices=cpu", f"--cache={folder}"]
            CliRunner().invoke(app, ["ask", str(model), str(clip), "Is it a dog?", *common, *options])
        with suppress(LookedUp), open_study(str(model), limit=1, cache=folder, devices="cpu") as study:
            study.lens()
    return dict(zip([*asked, "lens"], keys, strict=True))


def report_tables(folder):
    """The LaTeX and CSV files of the stored runs, by name."""
    runs = [str(VERSION_1 / f"{name}.json") for name in ("greedy", "captions", "qa")]
    shutil.copytree(VERSION_1, folder / "baselines" / "demo" / "mini-actc")
    arguments = ["report", *runs, f"--baselines={folder}/baselines", f"--artifacts={folder}"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    return {path.name: path.read_text() for path in sorted(folder.glob("demo/tables/*"))}
