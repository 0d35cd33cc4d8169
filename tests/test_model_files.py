"""Which files count as a model's, and what happens when they go."""

import pytest
from support.suite import DEMO_VIDEOS

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.store import open_store
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.mechanism.prober import Prober
from avconflict.harness.mechanism.probes import Probe
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model import descriptions
from avconflict.harness.model.checkpoints import BaseWeights, Checkpoint
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.external import PYTHON, External
from avconflict.harness.model.jobs import Answer, Outcome, Work
from avconflict.harness.model.runner import Answerer, Ask


@pytest.mark.parametrize("kind", [Answerer, Prober])
def test_nothing_is_stored_once_a_file_of_the_model_is_removed(tmp_path, monkeypatch, kind):
    def run_without_the_template(function, jobs, *_, **__):
        for job in jobs:
            (tmp_path / "chat_template.jinja").unlink()
            yield job, ("result", Work()) if kind is Prober else Outcome({job.clips[0].requests[0].key: Answer("No")})

    for name in ("config.json", "chat_template.jinja"):
        (tmp_path / name).write_text("{}")
    checkpoint = Checkpoint(BaseWeights("mine", "mini", folders=(("", tmp_path),)))
    ask = Ask(checkpoint, Decoder(), min(DEMO_VIDEOS.iterdir()), Prompt("Dog?", 8))
    with open_store(tmp_path / "cache") as store, kind(store, Inputs(), "cpu", None) as inference:
        if kind is Answerer:
            inference.check_clips([(checkpoint, ask.files)])
        monkeypatch.setattr(inference._pool, "run", run_without_the_template)
        with pytest.raises(InputError, match=r"chat_template\.jinja: changed during the run"):
            inference.answer([ask]) if kind is Answerer else inference.probe(checkpoint, [Probe("lens")], "Probing")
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
