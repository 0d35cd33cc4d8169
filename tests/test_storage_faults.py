"""A full disk, a damaged store, names that point elsewhere, and a hub that is down."""

import json
import shutil
import socket
import sqlite3
from contextlib import chdir, closing

import pytest
from support.capped import capped
from support.made_up import question_rows, write_json, write_predictions
from support.stand_in_hub import stand_in_hub
from support.suite import DEMO_VIDEOS, SUITE, python, suite
from typer.testing import CliRunner

from avconflict import InputError, load
from avconflict.cli import app
from avconflict.harness.configuration import single_case
from avconflict.harness.evaluation import evaluate
from avconflict.harness.model.runner import Runner

MODEL = """
import zlib

class Model:
    hears = False

    def answer(self, clip, prompts):
        return [("Yes" if zlib.crc32(prompt.text.encode()) % 2 else "No") + ", it is" * 40 for prompt in prompts]
"""
OPTIONS = [
    "--av-model=mine=python:mine:Model",
    "--av-revision=1",
    "--av-limit=20",
    "--av-devices=cpu",
    "--av-max-new-tokens=8",
]
QUESTIONS = 100
BASELINE = "baselines/demo/mine/greedy.json"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "mine.py").write_text(MODEL)
    finished = suite(folder, *OPTIONS, "--av-update")
    assert finished.status == 0 and len(finished.answers()) == QUESTIONS, finished.output
    return folder, load(folder / "results.json")


@pytest.fixture
def project(unbroken, tmp_path):
    return shutil.copytree(unbroken[0], tmp_path / "project")


def query(project, statement):
    with closing(sqlite3.connect(project / "cache" / "store.sqlite")) as database, database:
        return database.execute(statement).fetchall()


def run_again(project):
    """The results, and how many answers had to be made."""
    with chdir(project):
        options = {"cache": "cache", "revision": "1", "limit": 20, "devices": "cpu", "max_new_tokens": 8}
        case = single_case("mine=python:mine:Model", "demo", "yes-no", options)
        with closing(Runner(case.options)) as runner:
            return evaluate([case], runner), runner.work.answered


def assert_one_error(finished, *words):
    assert finished.status != 0 and all(word in finished.output for word in words), finished.output
    assert "Traceback" not in finished.output and "INTERNALERROR" not in finished.output


def test_a_disk_that_fills_under_the_store_keeps_the_answers_so_far(unbroken, project):
    room = (project / "cache" / "store.sqlite").stat().st_size * 2 // 3
    shutil.rmtree(project / "cache")
    before = (project / BASELINE).read_bytes()
    assert_one_error(suite(project, *OPTIONS, "--av-update", **capped(project, FSIZE=room)), "store.sqlite", "full")
    assert query(project, "PRAGMA integrity_check") == [("ok",)] and (project / BASELINE).read_bytes() == before
    [(kept,)] = query(project, "SELECT count(*) FROM entries WHERE key LIKE 'answer:%'")
    assert 0 < kept < QUESTIONS and run_again(project) == (unbroken[1], QUESTIONS - kept)


@pytest.mark.parametrize(("option", "name"), [("--av-update", BASELINE), ("--av-json=old.json", "old.json")])
def test_a_disk_that_fills_under_a_baseline_or_results_leaves_the_old_file(unbroken, project, option, name):
    (project / "old.json").write_text("{}")  # An earlier run's own results are withdrawn at the start.
    query(project, "UPDATE entries SET written = 0")  # so that noting their use meets the full disk too
    before = (project / name).read_bytes()
    finished = python(
        project, *SUITE, *OPTIONS, "--rootdir=.", "--av-cache=cache", option, **capped(project, FSIZE=4000)
    )
    assert_one_error(finished, f"{name}: could not be written")
    assert (project / name).read_bytes() == before and not list(project.rglob("*.tmp"))
    assert run_again(project) == (unbroken[1], 0)


def test_altered_answers_are_made_again(unbroken, project):
    altering = "UPDATE entries SET value = replace(value, 'Yes,', 'No,') WHERE value LIKE '%Yes,%' RETURNING key"
    altered = query(project, altering)
    assert altered and run_again(project) == (unbroken[1], len(altered))


def test_a_truncated_store_is_one_error_and_its_advice_works(unbroken, project):
    store = project / "cache" / "store.sqlite"
    store.write_bytes(cut := store.read_bytes()[:20_000])
    assert_one_error(suite(project, *OPTIONS), str(store), "move it away")
    with pytest.raises(InputError, match="move it away"):
        CliRunner().invoke(app, ["cache", f"--cache={store.parent}", "--prune", "--all"], catch_exceptions=False)
    assert store.read_bytes() == cut
    store.rename(project / "damaged")
    assert run_again(project) == (unbroken[1], QUESTIONS)


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts}


def test_no_name_leads_a_write_out_of_its_folder(tmp_path):
    project = tmp_path / "a" / "b" / "c" / "project"
    (project / "videos").mkdir(parents=True)
    shutil.copy(min(DEMO_VIDEOS.iterdir()), project.parent / "x.mp4")
    rows = [row | {"video_id": "../../x", "task": "../../task"} for row in question_rows(1)]
    write_json(project / "q.json", rows)
    write_predictions(project / "answers.json", rows)
    (project / "mine.py").write_text(MODEL)
    names = ["..", "~", "\N{CJK UNIFIED IDEOGRAPH-6A21}" * 80]
    models = ["--av-model=.=python:mine:Model", *(f"--av-model={name}=predictions:answers.json" for name in names)]
    before = files_under(tmp_path)
    finished = suite(project, *models, "--av-data=..=q.json", "--av-update", "--av-artifacts=artifacts")
    assert finished.status == 0, finished.output
    after = files_under(tmp_path)
    made = {path.relative_to(project) for path in after.keys() - before.keys()}
    assert before.items() <= after.items()
    assert {path.parts[0] for path in made} <= {"baselines", "cache", "artifacts", "results.json"}
    assert [len(path.parts) for path in made if path.parts[0] == "baselines"] == [4] * 4


LOCATE = """
import sys
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.base.errors import InputError

for source in sys.argv[1:]:
    try:
        print(source, "holds", (find_checkpoint(source).base.folder() / "model.safetensors").read_text())
    except InputError as error:
        print("error:", error)
"""


@pytest.fixture
def hub():
    files = {"config.json": json.dumps({"model_type": "mini"}).encode(), "model.safetensors": b"first"}
    with stand_in_hub(files | {"weights.bin": b"a pickle"}) as hub:
        yield hub


def locate(folder, url, *sources, offline="0", first=""):
    settings = {"HF_HUB_OFFLINE": offline, "HF_HUB_ETAG_TIMEOUT": "1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    settings |= {"HF_ENDPOINT": url, "HF_HOME": str(folder), "HF_HUB_CACHE": str(folder)}
    finished = python(folder, "-c", first + LOCATE, *sources, **settings)
    assert finished.status == 0, finished.output
    return finished.output


def test_a_branch_is_followed_while_the_hub_is_up_and_a_commit_needs_no_hub(hub, tmp_path):
    pinned = f"lab/model@{hub.commit}"
    output = locate(tmp_path, hub.url, "lab/absent", "lab/model")
    assert "error: lab/absent" in output and "404" in output and "lab/model holds first" in output
    hub.files["model.safetensors"] = b"second"
    assert "lab/model holds second" in locate(tmp_path, hub.url, "lab/model")
    assert locate(tmp_path, hub.url, "lab/model").strip() == "lab/model holds second"  # No bar for fetching nothing.
    assert not any("weights.bin" in path for path in hub.paths)
    hub.paths.clear()
    assert "holds first" in locate(tmp_path, hub.url, pinned)
    output = locate(tmp_path, hub.url, "lab/model", "lab/other", offline="1")
    assert "holds second" in output and "HF_HUB_OFFLINE is set" in output and not hub.paths


@pytest.mark.parametrize("state", ["hanging", "failing", "a login page", "refusing"])
def test_when_the_hub_is_down_it_is_tried_once_and_whole_copies_are_used(hub, tmp_path, state):
    locate(tmp_path, hub.url, "lab/model", "lab/partial")
    next(tmp_path.glob("*partial/snapshots/*/model.safetensors")).unlink()
    hub.state, hub.paths = state, []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}" if state == "refusing" else hub.url
        output = locate(tmp_path, url, "lab/model", "lab/partial", "lab/other")
    assert "lab/model holds first" in output and "note: the hub cannot be reached" in output
    errors = [line for line in output.splitlines() if line.startswith("error:")]
    assert len(errors) == 2 and all("cannot be reached" in line and "no whole copy" in line for line in errors)
    assert sum("/api/models/" in path for path in hub.paths) == (state != "refusing")


def test_a_hub_that_falls_silent_half_way_is_given_up_on(hub, tmp_path):
    hub.state = "hanging on listings"
    # The library pauses for 23 s in all between its tries.
    output = locate(tmp_path, hub.url, "lab/model", first="import time; time.sleep = lambda seconds: None")
    (error,) = [line for line in output.splitlines() if line.startswith("error: lab/model")]
    assert "timed out" in error.lower() and any("/tree/" in path for path in hub.paths)


def test_a_refusal_is_an_error_even_with_an_old_copy_at_hand(hub, tmp_path):
    assert "holds first" in locate(tmp_path, hub.url, "lab/model")
    for hub.state in (401, 403, 404):
        output = locate(tmp_path, hub.url, "lab/model")
        assert "error: lab/model" in output and f"answered {hub.state}" in output and "holds" not in output


def test_another_tools_copy_is_used_if_it_is_whole_and_completed_if_not(hub, tmp_path):
    del hub.files["weights.bin"]
    hub.files["config.json"] = json.dumps({"model_type": "mini", "architectures": ["Mini"]}).encode()
    shards = json.dumps({"weight_map": {"a": "model.safetensors", "b": "more.safetensors"}}).encode()
    hub.files |= {"tokenizer.json": b"{}", "more.safetensors": b"", "model.safetensors.index.json": shards}
    lacks = {"whole": [], "bare": hub.files.keys() - {"config.json"}}
    lacks |= {"shard": ["more.safetensors"], "words": ["tokenizer.json"]}
    folders = {repo: tmp_path / f"models--lab--{repo}" / "snapshots" / hub.commit for repo in lacks}
    for repo, folder in folders.items():
        folder.mkdir(parents=True)
        for name in hub.files.keys() - lacks[repo]:
            (folder / name).write_bytes(hub.files[name])
    sources = [f"lab/{repo}@{hub.commit}" for repo in lacks]
    output = locate(tmp_path, hub.url, *sources, offline="1")
    assert f"{sources[0]} holds first" in output and output.count("no whole copy") == 3
    assert locate(tmp_path, hub.url, *sources).count("holds first") == 4
    assert all({path.name for path in folder.iterdir()} == hub.files.keys() for folder in folders.values())
    assert not any("whole" in path for path in hub.paths)
