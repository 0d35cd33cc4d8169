import re
from pathlib import Path

import pytest
from support.external import CLIPS, ask
from support.suite import command, suite

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import Options
from avconflict.harness.configuration import Configuration
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.specs import parse_model

PAGE = Path(__file__).parents[1] / "docs" / "own-models.md"
ECHO = """
import sys
from phrases import PHRASE

class Echo:
    hears = False

    def answer(self, clip, prompts):
        if prompts[0].text == "fail":
            raise ValueError("no luck")
        return [f"{PHRASE} torch={'torch' in sys.modules}" for prompt in prompts]

def rewriting():
    model = Echo()
    model.weights = ["weights.bin"]
    open("weights.bin", "w").close()
    return model

def mistyped():
    model = Echo()
    model.weights = ["absent"]
    return model
"""


@pytest.fixture
def folder(tmp_path):
    example = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    assert len(example.splitlines()) < 20
    (tmp_path / "loudness.py").write_text(example)
    (tmp_path / "threshold.txt").write_text("0.001")
    (tmp_path / "echo.py").write_text(ECHO)
    (tmp_path / "phrases.py").write_text("PHRASE = 'Yes'")
    return tmp_path


def test_the_documented_model_runs_the_suite_beside_a_deaf_one(folder):
    models = "--av-model=python:loudness:Loudness", "--av-model=deaf=python:echo:Echo"
    done = suite(folder, *models, "--av-limit=4", "--av-update")
    assert done.status == 0, done.output
    assert set(done.answers(0).values()) == {"Yes"}
    assert set(done.answers(1).values()) == {"Yes torch=False"}
    assert (folder / "baselines" / "demo" / "loudness.Loudness" / "greedy.json").exists()
    assert "deaf (cannot hear)" in done.output
    assert done.output.count("are not stored") == 1
    assert "--av-revision (in commands, --revision)" in done.output
    assert str(folder) not in str(done.results)


def test_changed_weights_or_inputs_change_the_answer(folder):
    def answer(**inputs):
        asked = ask(folder, "python:loudness:Loudness", "one", inputs=Inputs(**inputs))
        return asked.texts[0], asked.work.cached

    assert [answer(), answer(), answer(mute=True)] == [("Yes", 0), ("Yes", 1), ("No", 0)]
    (folder / "threshold.txt").write_text("0.999")
    assert answer() == ("No", 0)


def test_without_weights_only_a_revision_allows_reuse(folder):
    def is_reused(revision):
        return ask(folder, "python:echo:Echo", "one", revision=revision).work.cached == 1

    assert [is_reused(revision) for revision in (None, None, "1", "1", "2")] == [False, False, False, True, False]
    (folder / "phrases.py").write_text("PHRASE = 'Nah'")
    assert ask(folder, "python:echo:Echo", "one", revision="1").texts == ["Nah torch=False"]


def test_weights_that_change_while_loading_are_not_trusted(folder, capfd):
    texts = ask(folder, "python:echo:rewriting", "one", "fail").texts
    assert "weights.bin changed while it was starting" in capfd.readouterr().err
    assert texts[0].startswith("Yes")
    assert re.match(r"FAILED ValueError: no luck \(.*echo.py, line 10\)", texts[1])


def test_an_entry_point_gives_a_name(folder):
    package = folder / "loudness-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: loudness\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[avconflict.models]\nloud = loudness:Loudness\n")
    done = command(folder, "ask", "loud", CLIPS[0], "Is it loud?")
    assert (done.status, done.output) == (0, "Yes\n")


@pytest.mark.parametrize(
    ("target", "message"),
    [("absent:Model", "No module named 'absent'$"), ("echo:mistyped", "absent, which is missing")],
)
def test_a_model_that_cannot_load_is_one_error(folder, target, message):
    with pytest.raises(InputError, match=message):
        ask(folder, f"python:{target}", "one", "two")


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("worker:env/bin/python 'my dir/serve.py' --size=7b", "serve"),
        ("worker:python -m makers.chat", "chat"),
        ("big=worker:./run --size=7b", "big"),
        ("openai:Qwen/Omni@v2@http://127.0.0.1:1/v1", "Omni@v2"),
    ],
)
def test_names(spec, name):
    assert parse_model(spec).name == name


@pytest.mark.parametrize(
    ("spec", "given", "message"),
    [
        ("python:a:B", {"frames": 4}, "frames"),
        ("python:a:B", {"system_prompt": ""}, "system prompt"),
        ("worker:w", {"reader": "decord"}, "reader"),
        ("worker:w", {"dtype": "float16"}, "dtype"),
        ("worker:w", {"decoder": ("greedy:repetition_penalty=1.1",)}, "decoder"),
        ("worker:w", {"concurrency": 2}, "concurrency"),
        ("openai:m@http://127.0.0.1:1", {"devices": "cpu"}, "devices"),
        ("mini", {"revision": "1"}, "revision"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(spec, given, message):
    Configuration(Options(model=(spec,)))
    with pytest.raises(InputError, match=message):
        Configuration(Options(model=(spec,), **given))


def test_the_suite_refuses_before_loading(folder):
    done = suite(folder, "--av-model=python:absent:Model", "--av-dtype=float16")
    assert done.status == pytest.ExitCode.USAGE_ERROR
    assert "the dtype setting cannot be applied" in done.output
