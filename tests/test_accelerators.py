"""The half-precision path. Each test runs on the CPU, and on a GPU where there is one."""

import json

import pytest
import torch
from support.suite import DEMO_VIDEOS, suite
from torch.nn.attention import SDPBackend, sdpa_kernel
from videollama2_model import FULL, ORACLE, empty_model, flops, write_model

from avconflict.harness.checkpoints import find_checkpoint
from avconflict.harness.clip_files import ClipFiles
from avconflict.harness.decoders import parse_decoder
from avconflict.harness.devices import Placement
from avconflict.harness.jobs import ClipRequests, Job, Outcome, Request
from avconflict.harness.settings import Inputs, Prompt
from avconflict.models.loading import load_family
from avconflict.models.runner import RunningJob

GPUS = torch.cuda.device_count()
needs_gpu = pytest.mark.skipif(GPUS < 1, reason="needs a CUDA device")
needs_two = pytest.mark.skipif(GPUS < 2, reason="needs two CUDA devices")
FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
CLIPS = sorted(DEMO_VIDEOS.iterdir())[:2]


def first_logits(model, dtype, devices, decoder="greedy"):
    """[questions, vocabulary], from one job of two clips with two questions each."""
    checkpoint = find_checkpoint(str(model))
    family = load_family(checkpoint.base, dtype, devices)
    clips = [
        ClipRequests(
            ClipFiles.of(path),
            tuple(Request(f"{path}{q}", checkpoint, parse_decoder(decoder), Prompt(q, 2)) for q in ("Rain?", "A dog?")),
        )
        for path in CLIPS
    ]
    outcome = Outcome()
    job = RunningJob(family, Job(tuple(clips), Inputs(), dtype, top=10**6), Placement(tuple(devices), 1), outcome)
    job.read()
    job.answer()
    assert all(hasattr(reply, "top") for reply in outcome.replies.values()), outcome.replies
    return torch.tensor([[logit for _, logit in sorted(reply.top[0])] for _, reply in sorted(outcome.replies.items())])


def assert_alike(half, exact):
    """Far closer to the same question's exact logits than another question's are."""
    distances = torch.cdist(half, exact)
    assert (3 * distances.diagonal() < distances.topk(2, largest=False).values[:, 1]).all(), distances


@pytest.mark.parametrize(
    "devices",
    [["cpu"], pytest.param(["cuda:0"], marks=needs_gpu), pytest.param(["cuda:0", "cuda:1"], marks=needs_two)],
    ids="+".join,
)
@pytest.mark.parametrize("decoder", ["greedy", "mad"])
def test_bfloat16_needs_only_fused_attention_and_follows_float32(tiny_mini, devices, decoder):
    with sdpa_kernel(FUSED):
        half = first_logits(tiny_mini, "bfloat16", devices, decoder)
    assert_alike(half, first_logits(tiny_mini, "float32", ["cpu"], decoder))


@needs_gpu
def test_videollama2_on_a_gpu_needs_only_fused_attention_and_gives_the_cpus_logits(tmp_path):
    write_model(tmp_path / "model")
    with sdpa_kernel(FUSED):
        first_logits(tmp_path / "model", "bfloat16", ["cuda:0"])
    on_gpu, on_cpu = (first_logits(tmp_path / "model", "float32", [device]) for device in ("cuda:0", "cpu"))
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-2, rtol=0)


@needs_gpu
@pytest.mark.parametrize("name", ["conflict", "captions", "decoding", "mechanism"])
def test_each_suite_runs_on_the_gpus_by_default(tmp_path, tiny_mini, name):
    done = suite(tmp_path, f"--av-model={tiny_mini}", "--av-limit=20", "--av-questions=8", "--av-update", name=name)
    assert done.status == 0, done.output
    provenance = [*done.results["runs"], *done.results["analyses"]][0]["provenance"]
    assert (provenance["device"], provenance["dtype"]) == ("cuda", "bfloat16")


def test_the_full_size_benchmark_model_costs_what_the_real_one_does(tmp_path):
    shapes = {name: list(tensor.shape) for name, tensor in empty_model(tmp_path / "model", FULL).items()}
    real = json.loads((ORACLE / "real_shapes.json").read_text())
    assert shapes == {name: real.get(name) for name in shapes}
    assert flops(shapes) == flops(real)
