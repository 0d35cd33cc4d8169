"""The store and the replicas, through whole runs of a small seeded model."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from support.made_up import write_json
from support.suite import DEMO_VIDEOS, SUITE, command, suite

from avconflict.harness.compute.store import open_store
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.decoders import Decoder, parse_decoder
from avconflict.harness.model.jobs import Answer
from avconflict.harness.model.runner import Answerer, Ask

MEDIA = Path(__file__).parent / "data" / "media"


@pytest.fixture(scope="module")
def options(tiny_mini):
    return [f"--av-model={tiny_mini}", "--av-limit=40", "--av-devices=cpu"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, options):
    folder = tmp_path_factory.mktemp("unbroken")
    finished = suite(folder, *options, "--av-update")
    assert finished.status == 0, finished.output
    return folder, finished.results


def test_each_clip_is_encoded_once_by_one_model(unbroken):
    work = unbroken[1]["work"]
    assert (work["answered"], work["cached"], work["clips_encoded"], work["model_loads"]) == (200, 0, 40, 1)


def test_a_second_run_answers_nothing_and_never_imports_torch(unbroken, options, tmp_path):
    folder, first = unbroken
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    second = suite(folder, *options, "-n2", "--av-exact", PYTHONPATH=str(tmp_path))
    assert second.status == 0, second.output
    assert second.results["work"] == dict.fromkeys(first["work"], 0) | {"cached": 200}
    assert second.results["runs"] == first["runs"]


def test_any_split_gives_the_same_answers_and_only_selected_ones_are_inferred(unbroken, options, tmp_path):
    part = suite(tmp_path, *options, "-k", "conflict", "-n3")
    assert part.results["work"]["answered"] == unbroken[1]["runs"][0]["counts"]["conflict"]["n"]
    assert part.results["work"]["model_loads"] == 1
    whole = suite(tmp_path, *options, "--av-devices=cpu,cpu")
    assert whole.results["work"]["cached"] == part.results["work"]["answered"]
    assert whole.results["runs"] == unbroken[1]["runs"]


def stored_answers(folder):
    with closing(sqlite3.connect(folder / "cache" / "store.sqlite", timeout=60)) as database:
        tables = database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        return tables and database.execute("SELECT count(*) FROM entries WHERE key LIKE 'answer:%'").fetchone()[0]


def test_a_killed_run_leaves_no_process_and_resumes(unbroken, options, tmp_path):
    (tmp_path / "cache").mkdir()
    arguments = [sys.executable, *SUITE, *options, f"--av-cache={tmp_path}/cache"]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.DEVNULL) as driver:
        while not stored_answers(tmp_path):
            assert driver.poll() is None
            time.sleep(0.01)
        children = psutil.Process(driver.pid).children(recursive=True)
        os.kill(driver.pid, signal.SIGKILL)
    _, alive = psutil.wait_procs(children, timeout=3)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)

    kept = stored_answers(tmp_path)
    resumed = suite(tmp_path, *options)
    assert 0 < kept < 200
    assert (resumed.results["work"]["cached"], resumed.results["work"]["answered"]) == (kept, 200 - kept)
    assert resumed.results["runs"] == unbroken[1]["runs"]


def test_two_runs_at_once_share_the_work(options, tmp_path):
    common = [sys.executable, *SUITE, *options, "--av-limit=8", f"--av-cache={tmp_path}/cache"]
    runs = [subprocess.Popen([*common, f"--av-json={n}.json"], cwd=tmp_path, stdout=subprocess.DEVNULL) for n in (0, 1)]
    for run in runs:
        run.wait()
    assert sorted(json.loads((tmp_path / f"{n}.json").read_text())["work"]["answered"] for n in (0, 1)) == [0, 40]


def test_every_bad_clip_is_listed_before_a_model_loads(tiny_mini, tmp_path):
    bad = ["absent.mp4", "zero_bytes.mp4", "html_page.mp4", "truncated.webm", "no_audio.mp4", "audio_only.m4a"]
    write_json(tmp_path / "q.json", [{"video_id": v, "text": "Dog?", "label": "No"} for v in [*bad, "plain"]])
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    finished = suite(tmp_path, f"--av-model={tiny_mini}", "--av-data=q.json", f"--av-videos={MEDIA}", PYTHONPATH=".")
    assert finished.status == 4 and "6 of 7 clips cannot be used" in finished.output
    assert all(name in finished.output for name in bad)


def test_a_question_that_cannot_be_answered_fails_and_the_rest_are_kept(tiny_mini, tmp_path):
    texts = {"plain": "Dog?", "silent": "Dog? " * 2000, "three_frames": "Cat?"}
    write_json(tmp_path / "q.json", [{"video_id": v, "text": text, "label": "No"} for v, text in texts.items()])
    finished = suite(tmp_path, f"--av-model={tiny_mini}", "--av-data=q.json", f"--av-videos={MEDIA}", "--av-update")
    assert finished.status == 1 and "1 of 3 questions have no answer" in finished.output
    assert "but the model has 2,048" in finished.output
    assert stored_answers(tmp_path) == 2 and not (tmp_path / "baselines").exists()


def test_ask_prints_answers_tokens_and_top_logits(tiny_mini, tmp_path):
    clip = min(DEMO_VIDEOS.iterdir())
    finished = command(tmp_path, "ask", tiny_mini, clip, "Dog?", "Rain?", "--max-new-tokens=3", "--top=2", "--json")
    rows = json.loads(finished.output)
    assert [row["question"] for row in rows] == ["Dog?", "Rain?"]
    for row in rows:
        assert [step[0][0] for step in row["top"]] == row["tokens"] and row["answer"]
        assert [len(step) for step in row["top"]] == [2, 2, 2]


def change_weights(setup):
    path = setup["model"] / "connector.safetensors"
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")  # the same size, file and modification time
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "nothing": lambda setup: None,
    "the folder's name": lambda setup: setup.update(model=setup["model"].rename(setup["model"].with_name("moved"))),
    "weights": change_weights,
    "chat template": lambda setup: (setup["model"] / "language" / "chat_template.jinja").write_text("{{ messages }}"),
    "clip": lambda setup: shutil.copyfile(MEDIA / "swapped_audio.mp4", setup["clip"]),
    "prompt": lambda setup: setup.update(prompt=Prompt("Cat?", 8)),
    "token limit": lambda setup: setup.update(prompt=Prompt("Dog?", 9)),
    "decoder": lambda setup: setup.update(decoder=parse_decoder("greedy:repetition_penalty=1.1")),
    "dtype": lambda setup: setup.update(dtype="bfloat16"),
    "mute": lambda setup: setup.update(inputs=Inputs(mute=True)),
    "frames": lambda setup: setup.update(inputs=Inputs(frames=3)),
    "system prompt": lambda setup: setup.update(inputs=Inputs("Be brief.")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_whatever_can_change_an_answer_changes_its_key(tiny_mini, tmp_path, monkeypatch, change):
    def infer(self, missing, *_):
        self._store.put(dict.fromkeys(missing, vars(Answer("Yes"))))
        return dict.fromkeys(missing, Answer("Yes"))

    def cached():
        with open_store(tmp_path / "cache") as store:
            answerer = Answerer(store, setup["inputs"], "cpu", setup["dtype"])
            answerer.answer(
                [Ask(find_checkpoint(str(setup["model"])), setup["decoder"], setup["clip"], setup["prompt"])]
            )
            return answerer.work.cached

    monkeypatch.setattr(Answerer, "_infer", infer)
    monkeypatch.setattr("avconflict.harness.compute.store.SETTLED_SECONDS", 0)
    setup = {"prompt": Prompt("Dog?", 8), "decoder": Decoder(), "inputs": Inputs(), "dtype": None}
    setup["model"] = shutil.copytree(tiny_mini, tmp_path / "model")
    setup["clip"] = shutil.copyfile(MEDIA / "plain.mp4", tmp_path / "clip.mp4")
    assert cached() == 0
    CHANGES[change](setup)
    assert cached() == (change in ("nothing", "the folder's name"))
