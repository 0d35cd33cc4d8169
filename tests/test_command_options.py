"""What the commands make of the options that they share."""

import pytest
from support.reports import DEMO_CLIP
from support.running import command_here
from support.training import write_questions

from avconflict.harness.data.datasets import DEMO_FILE


@pytest.mark.parametrize("command", ["train", "ask"])
def test_advice_names_options_as_the_command_has_them(command, tiny_mini, tmp_path):
    arguments = {
        "train": ["lora", f"--model={tiny_mini}", f"--data={DEMO_FILE}", "--out=run"],
        "ask": [tiny_mini, DEMO_CLIP, "Dog?"],
    }
    finished = command_here(tmp_path, command, *arguments[command], "--fps=1")
    assert finished.status == 2 and "--fps cannot be applied to mini models, which take --frames" in finished.output


@pytest.mark.parametrize("option", ["data", "out", "sources", "recipe"])
def test_a_tilde_after_an_equals_sign_is_the_home_folder(option, tiny_mini, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "bad.json").write_text("{")
    data = write_questions(tmp_path / "data.json", clips=1)
    given = {"model": tiny_mini, "data": data, "videos": DEMO_CLIP.parent, "out": "run", "steps": 1}
    given[option] = "~/bad.json"
    finished = command_here(tmp_path, "train", "lora", *(f"--{name}={value}" for name, value in given.items()))
    assert finished.status == 2 and f"error: {tmp_path}/bad.json" in finished.output
