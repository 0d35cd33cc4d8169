import json
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from support.made_up import write_json
from support.running import suite_here
from support.suite import DEMO_VIDEOS, python
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.datasets import DEMO_FILE
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.variants import read_record
from avconflict.models.loading import load_family
from avconflict.training import stages
from avconflict.training.examples import read_clips
from avconflict.training.loop import STATE_FILE, Trainer
from avconflict.training.loss import answer_ids, answer_logits, question_ids, summed_loss
from avconflict.training.schedule import as_recorded
from avconflict.training.stages import Stage, train

SOURCES = DEMO_FILE.with_name("sources.json")
SETTINGS = {"steps": 12, "swap_rate": 0.5, "align_steps": 3, "learning_rate": 0.01, "save_every": 4}


@pytest.fixture(scope="module")
def stage(tiny_mini, tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    rows = [
        row for row in json.loads(DEMO_FILE.read_text()) if row["video_id"] <= sorted(DEMO_VIDEOS.iterdir())[9].stem
    ]
    data = write_json(folder / "data.json", rows)
    return Stage(
        "actc", data, folder / "actc", str(tiny_mini), DEMO_VIDEOS, SOURCES, settings=SETTINGS, dtype="float32"
    )


@pytest.fixture(scope="module")
def trainers(stage):
    """The three stages in turn, each from the one before, as they were when they finished."""
    found = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "Trainer", lambda *arguments: found.append(Trainer(*arguments)) or found[-1])
        train(stage)
        for name, previous in [("tati", "actc"), ("amd", "tati")]:
            train(replace(stage, name=name, out=stage.out.with_name(name), model=str(stage.out.with_name(previous))))
    return dict(zip(["actc", "tati", "amd"], found, strict=True))


def weights(folder):
    return load_file(folder / "adapter_model.safetensors") | load_file(folder / "connector.safetensors")


def losses(folder):
    return [event.value for event in EventAccumulator(str(folder / "logs")).Reload().Scalars("loss")]


def draws(stage):
    return [(as_recorded(clip), None) for clip in read_clips(stage.data, DEMO_VIDEOS, None)[:3]]


def test_the_loss_falls_and_each_stage_goes_on_from_the_last(stage, trainers):
    actc, amd = losses(stage.out), losses(stage.out.with_name("amd"))
    assert len(actc) == 12 and actc[-1] < 0.7 * actc[0] and amd[0] < 0.7 * actc[0]
    assert weights(stage.out.with_name("tati"))["time_embedding"].abs().min() > 0
    record = read_record(stage.out.with_name("amd"))
    assert (record.base, record.fusion.form, record.settings["seed"]) == (stage.model, "paired", 0)


def test_base_weights_do_not_change(tiny_mini, trainers):
    family = trainers["amd"].family
    for part, module in [("language", family.model), ("vision", family.vision)]:
        now = {name.replace(".base_layer", ""): tensor for name, tensor in module.state_dict().items()}
        fresh = type(module).from_pretrained(tiny_mini / part).state_dict()
        assert all(torch.equal(now[name], tensor) for name, tensor in fresh.items())


def test_packed_loss_and_gradients_equal_those_of_stock_peft_one_question_at_a_time(stage, tiny_mini, trainers):
    family, features = trainers["tati"].family, trainers["tati"].features
    packed = summed_loss(answer_logits(family, draws(stage), features))
    (packed_gradient,) = torch.autograd.grad(packed, family.connector.time_embedding)

    base = AutoModelForCausalLM.from_pretrained(tiny_mini / "language")
    stock = PeftModel.from_pretrained(base, stage.out.with_name("tati"))
    unpacked = 0
    for sample, _ in draws(stage):
        for exchange in sample.exchanges:
            answer = torch.tensor(answer_ids(family, exchange))
            text = base.get_input_embeddings()(torch.cat([torch.tensor(question_ids(family, exchange)), answer]))
            embeds = torch.cat([family.prefix(features.of_sample(sample), Inputs()).embeds, text])
            unpacked += cross_entropy(stock(inputs_embeds=embeds[None]).logits[0, -len(answer) - 1 : -1], answer)
    torch.testing.assert_close(packed, unpacked)
    (gradient,) = torch.autograd.grad(unpacked, family.connector.time_embedding)
    torch.testing.assert_close(packed_gradient, gradient, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_reloaded_variants_on_one_base_give_the_trained_logits_and_drop_nothing(stage, trainers):
    def logits(family):
        return torch.cat([logits for logits, _ in answer_logits(family, draws(stage), trainers["actc"].features)])

    shared = load_family(find_checkpoint(stage.model).base, "float32", ["cpu"])
    untrained = logits(shared)
    for name in ("amd", "actc", "tati", "amd"):
        shared.use(stage.out.with_name(name))
        torch.testing.assert_close(logits(shared), logits(trainers[name].family))
    shared.use(None)
    assert torch.equal(logits(shared), untrained) and not torch.allclose(untrained, logits(trainers["amd"].family))


def test_variants_share_one_load_and_training_clips_are_reported(stage, trainers, tmp_path):
    models = [f"--av-model={folder}" for folder in (stage.model, stage.out, stage.out.with_name("amd"))]
    finished = suite_here(
        tmp_path, *models, f"--av-data={stage.data}", f"--av-videos={DEMO_VIDEOS}", "--av-update", "--av-exact"
    )
    assert (finished.status, finished.results["work"]["model_loads"], finished.results["work"]["clips_encoded"]) == (
        0,
        1,
        10,
    )
    assert [len(run["notes"]) for run in finished.results["runs"]] == [0, 1, 1]
    assert "amd: it was trained on 10 of these 10 clips" in finished.output


@pytest.mark.parametrize("settings", [{"micro_batch_size": 1}, {"gradient_checkpointing": True}])
def test_saving_memory_does_not_change_the_result(stage, trainers, tmp_path, settings):
    train(replace(stage, out=tmp_path, settings=SETTINGS | settings))
    torch.testing.assert_close(weights(tmp_path), weights(stage.out), atol=1e-4, rtol=0)


def test_validation_metrics_are_recorded(stage, tmp_path):
    record = train(replace(stage, out=tmp_path, settings=SETTINGS | {"steps": 1, "validation_share": 0.2}))
    assert record.data["clips"] == len(record.trained_on) == 8
    assert record.validation["loss"] > 0 and "accuracy/AV Matching" in record.validation


def arguments(stage, out, **settings):
    options = {"data": stage.data, "model": stage.model, "videos": stage.videos, "sources": stage.sources, "out": out}
    options |= SETTINGS | settings | {"dtype": "float32"}
    return [
        "-m",
        "avconflict",
        "train",
        "amd",
        *(f"--{key.replace('_', '-')}={value}" for key, value in options.items()),
    ]


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(stage, tmp_path):
    longer = replace(stage, name="amd", out=tmp_path / "resumed", settings=SETTINGS | {"steps": 40})
    train(replace(longer, out=tmp_path / "unbroken"))
    with subprocess.Popen([sys.executable, *arguments(stage, longer.out, steps=40)]) as process:
        while not (longer.out / STATE_FILE).exists():
            assert process.poll() is None
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGKILL)
    with pytest.raises(InputError, match="finished training run"):
        find_checkpoint(str(longer.out))
    with pytest.raises(InputError, match="other data or settings"):
        train(replace(longer, settings=longer.settings | {"seed": 1}))
    train(longer)
    torch.testing.assert_close(weights(longer.out), weights(tmp_path / "unbroken"), atol=0, rtol=0)
    assert not (longer.out / STATE_FILE).exists()


def test_two_processes_under_torchrun_match_one(stage, tmp_path):
    train(replace(stage, name="amd", out=tmp_path / "one", settings=SETTINGS | {"batch_size": 3}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    options = [*arguments(stage, tmp_path / "two", batch_size=3), f"--cache={tmp_path}/cache"]
    loopback = "lo" if sys.platform == "linux" else "lo0"
    finished = python(tmp_path, *torchrun, *options, GLOO_SOCKET_IFNAME=loopback, CUDA_VISIBLE_DEVICES="")
    assert finished.status == 0, finished.output
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-4, rtol=0)


def test_a_later_stage_cannot_reshape_its_adapter(stage, trainers, tmp_path):
    with pytest.raises(InputError, match="lora_rank must stay 8"):
        train(replace(stage, name="tati", model=str(stage.out), out=tmp_path, settings={"lora_rank": 32}))


def test_a_finished_run_is_not_overwritten(stage, trainers):
    with pytest.raises(InputError, match="already holds a finished model"):
        train(stage)


def test_bad_input_is_reported_before_a_model_loads(stage, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "load_family", pytest.fail)
    with pytest.raises(InputError, match="10 of 10 clips cannot be used"):
        train(replace(stage, out=tmp_path / "out", videos=tmp_path))
    with pytest.raises(InputError, match="--swap-rate needs --sources"):
        train(replace(stage, out=tmp_path / "out", sources=None))
    assert not (tmp_path / "out").exists()
