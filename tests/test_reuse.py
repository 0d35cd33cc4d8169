"""The stored answers of a model that only returns text do not outlive a change to it."""

import os
import shlex
import sys
import time

import pytest
from support.external import ask

from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.reuse import MAX_CLIPS, MIN_CLIPS, spot_checks

MODEL = """
import json, os, sys
from importlib import import_module

def say(question):
    if question == "rare":
        return import_module("mypkg.rare").ANSWER
    return import_module("mypkg.net").ANSWER + os.environ["UNSEEN"] + str(1 // int(os.environ["DIVISOR"]))[1:]

class Model:
    weights = ("w.txt",)

    def answer(self, clip, prompts):
        return [say(prompt.text) for prompt in prompts]

if __name__ == "__main__":
    print('@avconflict {"protocol": 1, "hears": false, "weights": ["w.txt"]}')
    for request in map(json.loads, sys.stdin):
        print("@avconflict", json.dumps({"id": request["id"], "answers": [say(request["questions"][0]["text"])]}))
"""
PYTHON, WORKER = "python:mypkg.wrap:Model", f"worker:{shlex.quote(sys.executable)} -B src/mypkg/wrap.py"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    time.sleep(0.03)  # A file that is as new as the model's start is not trusted.


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write(tmp_path / "w.txt", "1")
    for name, text in {"wrap": MODEL, "net": "ANSWER = 'Yes'", "rare": "ANSWER = 'Yes'"}.items():
        write(tmp_path / f"src/mypkg/{name}.py", text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path / "src")
    monkeypatch.setenv("UNSEEN", "")
    monkeypatch.setenv("DIVISOR", "1")
    return tmp_path


def said(*arguments, **settings):
    asked = ask(*arguments, **settings)
    return asked.texts, asked.work.cached


@pytest.mark.parametrize("spec", [PYTHON, WORKER], ids=["python", "worker"])
def test_an_edit_to_any_module_that_it_ran_retires_its_answers(folder, spec, capfd):
    assert said(folder, spec, "one", "rare") == (["Yes", "Yes"], 0)
    assert said(folder, spec, "one") == (["Yes"], 1)
    # This run does not import the edited module, and no answer that it asks for has changed.
    write(folder / "src/mypkg/rare.py", "ANSWER = 'No'")
    assert said(folder, spec, "one") == (["Yes"], 0)
    assert "are retired: src/mypkg/rare.py has changed" in capfd.readouterr().err
    assert said(folder, spec, "one", "rare") == (["Yes", "No"], 1)
    write(folder / "src/mypkg/net.py", "ANSWER = 'No'")
    assert said(folder, spec, "one", "rare") == (["No", "No"], 0)


def test_a_change_that_no_file_shows_retires_also_what_the_run_does_not_ask(folder, monkeypatch, capfd):
    muted = {"inputs": Inputs(mute=True)}
    said(folder, PYTHON, "one")
    said(folder, PYTHON, "rare", **muted)
    monkeypatch.setenv("UNSEEN", "!")
    assert said(folder, PYTHON, "one") == (["Yes!"], 0)
    assert "it said 'Yes!' and not 'Yes'" in capfd.readouterr().err
    assert said(folder, PYTHON, "rare", **muted) == (["Yes"], 0)


def test_a_model_that_now_crashes_is_not_answered_for_and_loses_nothing(folder, monkeypatch):
    said(folder, PYTHON, "one")
    monkeypatch.setenv("DIVISOR", "0")
    assert "FAILED ZeroDivisionError" in ask(folder, PYTHON, "one").texts[0]
    monkeypatch.setenv("DIVISOR", "1")
    assert said(folder, PYTHON, "one") == (["Yes"], 1)


def test_another_copy_on_the_path_is_other_code_and_its_sitecustomize_still_runs(folder, monkeypatch, capfd):
    said(folder, WORKER, "one")
    write(folder / "other/mypkg/net.py", "ANSWER = 'Yes'  # for now")
    write(folder / "other/sitecustomize.py", "import sys; 'wrap.py' in sys.orig_argv[-1] and print('theirs ran')")
    monkeypatch.setenv("PYTHONPATH", str(folder / "other"), prepend=os.pathsep)
    assert said(folder, WORKER, "one") == (["Yes"], 0)
    assert "theirs ran" in capfd.readouterr().err


def test_spot_checks_cover_a_rare_answer_and_an_earlier_run_and_move_on():
    clips = {f"{clip}/{question}": clip for clip in range(100) for question in "ab"}
    texts, origins = dict.fromkeys(clips, "Yes") | {"7/b": "No"}, dict.fromkeys(clips, "new") | {"9/a": "old"}
    picks = [spot_checks(clips, texts, origins) for _ in range(20)]
    assert all({"7/a", "7/b", "9/a", "9/b"} < set(keys) and len(keys) == 2 * MIN_CLIPS for keys in picks)
    assert len(set().union(*picks)) > 2 * MIN_CLIPS
    assert len(spot_checks(clips, {key: key for key in clips}, {})) == 2 * MAX_CLIPS
    assert spot_checks(clips, {}, {}) == []
