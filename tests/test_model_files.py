"""Which files count as a model's, and what happens when they go."""

from contextlib import closing

import pytest

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.store import open_store
from avconflict.harness.configuration import single_case
from avconflict.harness.evaluation import evaluate
from avconflict.harness.model import descriptions
from avconflict.harness.model.external import PYTHON, External
from avconflict.harness.model.jobs import Answer, Outcome, Work
from avconflict.harness.model.runner import Runner


@pytest.mark.parametrize("task", ["yes-no", "lens"])
def test_nothing_is_stored_once_a_file_of_the_model_is_removed(tmp_path, monkeypatch, task):
    def run_without_the_template(function, jobs, *_, **__):
        for job in jobs:
            (tmp_path / "chat_template.jinja").unlink()
            yield job, ("result", Work()) if task == "lens" else Outcome({job.clips[0].requests[0].key: Answer("No")})

    (tmp_path / "config.json").write_text('{"model_type": "mini"}')
    for name in ("model.safetensors", "chat_template.jinja"):
        (tmp_path / name).touch()
    case = single_case(tmp_path, "demo", task, {"limit": 2, "cache": tmp_path / "cache", "devices": "cpu"})
    with closing(Runner(case.options)) as runner:
        with runner:
            runner.check_clips((case.dataset.clip_files(question.video), True) for question in case.questions)
        monkeypatch.setattr(runner.pool, "run", run_without_the_template)
        with pytest.raises(InputError, match=r"chat_template\.jinja: changed during the run"):
            evaluate([case], runner)
    with open_store(tmp_path / "cache") as store:
        assert not store._database.execute("SELECT 1 FROM entries WHERE key GLOB '[ap]*'").fetchall()


def test_weights_that_name_too_large_a_tree_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(descriptions, "MAX_WEIGHT_PATHS", 3)
    model = External(PYTHON, "mine", (), tmp_path)
    (tmp_path / "tree" / "part").mkdir(parents=True)
    (tmp_path / "tree" / "part" / "file").touch()
    assert descriptions.weight_files(model, ["tree"]) == [("0/part/file", tmp_path / "tree/part/file")]
    (tmp_path / "tree" / "empty").mkdir()
    with pytest.raises(InputError, match="tree, which holds more than the limit of 3 files and folders"):
        descriptions.weight_files(model, ["tree"])
