"""The three stages on the small VideoLLaMA2 checkpoint, each from the folder of the one before."""

import pytest
import torch
from safetensors.torch import load_file
from support.oracle import shallow_checkpoint, shallow_tensors
from support.running import suite_here
from support.suite import DEMO_VIDEOS
from support.training import losses, write_questions

from avconflict.harness.base.options import Options
from avconflict.harness.model.variants import CONNECTOR_FILE, read_record
from avconflict.training.plan import Stage
from avconflict.training.stages import train

# Every step takes both clips, and in AMD always drops a sense, so that the losses of two steps can be compared.
SETTINGS = {"batch_size": 2, "time_steps": 4, "learning_rate": 1e-3, "projector_learning_rate": 1e-3}
RUNS = {
    "actc": ("actc", None, {"steps": 2, "gradient_checkpointing": False}),
    "paired": ("tati", "actc", {"steps": 4}),
    "full": ("tati", "actc", {"steps": 2, "tati_form": "full", "gradient_checkpointing": False}),
    "amd": ("amd", "paired", {"steps": 5, "p_mask": 1}),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("stages")
    data = write_questions(root / "data.json", clips=2)
    options = Options(videos=DEMO_VIDEOS)
    for name, (stage, start, settings) in RUNS.items():
        model = root / start if start else shallow_checkpoint(tmp_path_factory)
        train(Stage(stage, data, root / name, str(model), settings=SETTINGS | settings, options=options))
    return root


@pytest.mark.parametrize("name", RUNS)
def test_the_loss_falls(root, name):
    first, *_, last = losses(root / name)
    assert last < first


def test_both_projectors_are_trained_and_saved_in_the_makers_shapes(root):
    before, saved = shallow_tensors(), load_file(root / "actc" / CONNECTOR_FILE)
    assert {name.partition(".")[0] for name in saved} == {"video", "audio"}
    for name, trained in saved.items():
        start = before[name.replace("video.", "model.mm_projector.").replace("audio.", "model.mm_projector_a.")]
        assert trained.shape == start.shape
        assert not torch.equal(trained, start.float()), name


def test_the_suite_runs_on_all_four_with_one_model_load(root):
    models = [f"--av-model={root / name}" for name in RUNS]
    data = f"--av-data={write_questions(root / 'one.json', clips=1)}", f"--av-videos={DEMO_VIDEOS}"
    finished = suite_here(root, *models, *data, "--av-update", "--av-exact", "--av-devices=cpu")
    assert finished.status == 0, finished.output
    assert finished.results["work"]["model_loads"] == 1
    assert [read_record(root / name).fusion.form for name in RUNS] == ["concat", "paired", "full", "paired"]
    assert [run["model"] for run in finished.results["runs"]] == list(RUNS)
    assert all(finished.answers(run) for run in range(len(RUNS)))
