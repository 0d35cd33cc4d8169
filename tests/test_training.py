import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import weakref
from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from support.running import suite_here
from support.suite import DEMO_VIDEOS, python
from support.training import losses, trained, write_questions
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import Options
from avconflict.harness.data.datasets import DEMO_FILE
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.variants import read_record
from avconflict.models.loading import load_family
from avconflict.models.tokens import Modality
from avconflict.training import stages
from avconflict.training.examples import as_recorded
from avconflict.training.loss import Likelihood
from avconflict.training.plan import Stage, make_plan
from avconflict.training.resuming import STATE_FILE
from avconflict.training.stages import train

SOURCES = DEMO_FILE.with_name("sources.json")
SETTINGS = {"steps": 12, "swap_rate": 0.5, "align_steps": 3, "learning_rate": 0.01, "save_every": 4}


@pytest.fixture(scope="module")
def stage(tiny_mini, tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    data = write_questions(folder / "data.json", clips=10)
    options = Options(videos=DEMO_VIDEOS, dtype="float32")
    return Stage("actc", data, folder / "actc", str(tiny_mini), SOURCES, settings=SETTINGS, options=options)


@pytest.fixture(scope="module")
def trainers(stage):
    """The three stages in turn, each from the one before."""
    found = {"actc": trained(stage)}
    for name, previous in [("tati", "actc"), ("amd", "tati")]:
        out, model = stage.out.with_name(name), str(stage.out.with_name(previous))
        found[name] = trained(replace(stage, name=name, out=out, model=model))
    return found


def weights(folder):
    return load_file(folder / "adapter_model.safetensors") | load_file(folder / "connector.safetensors")


def samples(trainer):
    return list(map(as_recorded, trainer.plan.training[:3]))


def test_the_loss_falls_and_each_stage_goes_on_from_the_last(stage, trainers):
    actc, amd = losses(stage.out), losses(stage.out.with_name("amd"))
    assert len(actc) == 12 and actc[-1] < 0.7 * actc[0] and amd[0] < 0.7 * actc[0]
    assert weights(stage.out.with_name("tati"))["time_embedding"].abs().min() > 0
    record = read_record(stage.out.with_name("amd"))
    assert (record.base, record.fusion.form, record.settings["seed"]) == (stage.model, "paired", 0)


def test_base_weights_do_not_change(tiny_mini, trainers):
    family = trainers["amd"].subject.family
    for part, module in [("language", family.model), ("vision", family.vision)]:
        now = {name.replace(".base_layer", ""): tensor for name, tensor in module.state_dict().items()}
        fresh = type(module).from_pretrained(tiny_mini / part).state_dict()
        assert all(torch.equal(now[name], tensor) for name, tensor in fresh.items())


def test_packed_loss_and_gradients_equal_those_of_stock_peft_one_question_at_a_time(stage, tiny_mini, trainers):
    subject = trainers["tati"].subject
    family, packed = subject.family, Likelihood().summed(subject, samples(trainers["tati"]))
    (packed_gradient,) = torch.autograd.grad(packed, family.connector.time_embedding)

    base = AutoModelForCausalLM.from_pretrained(tiny_mini / "language")
    stock = PeftModel.from_pretrained(base, stage.out.with_name("tati"))
    unpacked = 0
    for sample in samples(trainers["tati"]):
        for exchange in sample.exchanges:
            prefix, answer = subject.prefix(sample), torch.tensor(subject.answer_ids(exchange.answer))
            question = torch.tensor(family.question_ids(exchange.question, Inputs()))
            text = base.get_input_embeddings()(torch.cat([question, answer]))
            embeds = torch.cat([prefix.embeds, text])
            unpacked += cross_entropy(stock(inputs_embeds=embeds[None]).logits[0, -len(answer) - 1 : -1], answer)
    torch.testing.assert_close(packed, unpacked)
    (gradient,) = torch.autograd.grad(unpacked, family.connector.time_embedding)
    torch.testing.assert_close(packed_gradient, gradient, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_reloaded_variants_on_one_base_give_the_trained_logits_and_drop_nothing(stage, trainers):
    def logits(family):
        scores = replace(trainers["actc"].subject, family=family).scores(samples(trainers["actc"]))
        return torch.cat([answer.logits for (answer,) in scores])

    shared = load_family(find_checkpoint(stage.model).base, "float32", ["cpu"])
    untrained = logits(shared)
    for name in ("amd", "actc", "tati", "amd"):
        shared.use(stage.out.with_name(name))
        torch.testing.assert_close(logits(shared), logits(trainers[name].subject.family))
    shared.use(None)
    assert torch.equal(logits(shared), untrained) and not torch.allclose(
        untrained, logits(trainers["amd"].subject.family)
    )


def test_few_connectors_stay_in_memory(stage, trainers, tmp_path):
    family, connectors = load_family(find_checkpoint(stage.model).base, "float32", ["cpu"]), weakref.WeakSet()
    for number in range(6):
        family.use(shutil.copytree(stage.out, tmp_path / str(number)))
        connectors.add(family.connector)
    assert len(connectors) == 4


@torch.no_grad()
@pytest.mark.parametrize("dropped", [Modality.VIDEO, Modality.AUDIO])
def test_a_dropped_sense_leaves_the_time_alone_in_its_places(trainers, dropped):
    subject, sample = trainers["amd"].subject, samples(trainers["amd"])[0]
    whole = subject.prefix(sample)
    expected = whole.embeds.clone()
    expected[whole.modality == dropped] = subject.family.connector.time_embedding
    assert torch.equal(subject.prefix(replace(sample, dropped=dropped)).embeds, expected)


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
    assert "For each of actc and amd: it was trained on 10 of these 10 clips" in finished.output


@pytest.mark.parametrize("settings", [{"micro_batch_size": 1}, {"gradient_checkpointing": True}])
def test_saving_memory_does_not_change_the_result(stage, trainers, tmp_path, settings):
    train(replace(stage, out=tmp_path, settings=SETTINGS | settings))
    torch.testing.assert_close(weights(tmp_path), weights(stage.out), atol=1e-4, rtol=0)


def test_validation_metrics_are_recorded(stage, tmp_path):
    record = train(replace(stage, out=tmp_path, settings=SETTINGS | {"steps": 1, "validation_share": 0.2}))
    assert record.data["clips"] == len(record.trained_on) == 8
    assert record.validation["loss"] > 0 and "accuracy/AV Matching" in record.validation


def arguments(stage, out, **settings):
    options = {"data": stage.data, "model": stage.model, "videos": DEMO_VIDEOS, "sources": stage.sources, "out": out}
    options |= SETTINGS | settings | {"dtype": "float32"}
    return [
        "-m",
        "avconflict",
        "train",
        "amd",
        *(f"--{key.replace('_', '-')}={value}" for key, value in options.items()),
    ]


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(stage, tmp_path):
    longer = replace(stage, name="amd", out=tmp_path / "resumed", settings=SETTINGS | {"steps": 24})
    train(replace(longer, out=tmp_path / "unbroken"))
    with subprocess.Popen([sys.executable, *arguments(stage, longer.out, steps=24)]) as process:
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
    assert {path.name for path in longer.out.glob("*checkpoint*")} == {f"checkpoint-{n}" for n in range(4, 25, 4)}


def test_two_processes_under_torchrun_match_one(stage, tmp_path):
    settings = {"batch_size": 3, "p_mask": 1}  # Some steps leave a projector idle.
    train(replace(stage, name="amd", out=tmp_path / "one", settings=SETTINGS | settings))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    options = [*arguments(stage, tmp_path / "two", **settings), f"--cache={tmp_path}/cache"]
    loopback = "lo" if sys.platform == "linux" else "lo0"
    finished = python(tmp_path, *torchrun, *options, GLOO_SOCKET_IFNAME=loopback, CUDA_VISIBLE_DEVICES="")
    assert finished.status == 0, finished.output
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-4, rtol=0)


def test_a_later_stage_cannot_reshape_its_adapter(stage, trainers, tmp_path):
    with pytest.raises(InputError, match="lora_rank must stay 8"):
        train(replace(stage, name="tati", model=str(stage.out), out=tmp_path, settings={"lora_rank": 32}))


def test_what_an_earlier_stage_settles_is_known_before_a_model_loads(stage, trainers, tmp_path):
    later = replace(stage, name="amd", model=str(stage.out.with_name("tati")), out=tmp_path)
    with pytest.raises(InputError, match="has 16 time steps"):
        make_plan(replace(later, settings={"time_steps": 8}))
    (remark,) = make_plan(replace(later, settings={"validation_share": 0.2})).remarks
    assert remark.endswith("was trained on 2 of the held-out clips")


def test_a_finished_run_is_not_overwritten(stage, trainers):
    with pytest.raises(InputError, match="already holds a finished model"):
        train(stage)


def test_bad_input_is_reported_before_a_model_loads(stage, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "load_family", pytest.fail)
    with pytest.raises(InputError, match="10 of 10 clips cannot be used"):
        train(replace(stage, out=tmp_path / "out", options=Options(videos=tmp_path)))
    assert not (tmp_path / "out").exists()
