"""The half-precision path. Each test runs on the CPU, or with --gpus on a GPU, or both."""

import json
import os
from importlib import import_module

import pytest
import torch
from support.suite import DEMO_VIDEOS, command, suite
from support.tiny_gemma import write_gemma4
from support.tiny_omni import write_qwen3_omni, write_qwen25_omni
from support.tiny_video_llava import write_video_llava
from torch.nn.attention import SDPBackend, sdpa_kernel
from videollama2_model import FULL, ORACLE, empty_model, flops, write_model

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement, cuda_count
from avconflict.harness.compute.replicas import stop_replicas
from avconflict.harness.data.datasets import DEMO_FILE
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.helpers import Helpers
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.jobs import ClipRequests, Job, Outcome, Request
from avconflict.models.kernels.norm import PLAIN_NORMS, FusedRmsNorm
from avconflict.models.loading import load_family
from avconflict.models.runner import RunningJob
from avconflict.models.videollama2.beats import as_convolution, as_matrix_product

GPUS = torch.cuda.device_count()
needs_gpu = pytest.mark.skipif(GPUS < 1, reason="needs a CUDA device, and --gpus")
needs_two = pytest.mark.skipif(GPUS < 2, reason="needs two CUDA devices, and --gpus")
FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
CLIPS = sorted(DEMO_VIDEOS.iterdir())[:2]


def first_logits(model, dtype, devices, decoder="greedy"):
    """[questions, vocabulary], from one job of two clips with two questions each."""
    checkpoint = find_checkpoint(str(model))
    family = load_family(checkpoint.base, dtype, devices)
    clips = [
        ClipRequests(
            ClipFiles.of(path),
            Inputs(),
            tuple(Request(f"{path}{q}", checkpoint, Decoder.parse(decoder), Prompt(q, 2)) for q in ("Rain?", "A dog?")),
        )
        for path in CLIPS
    ]
    outcome = Outcome()
    job = RunningJob(family, Job(tuple(clips), dtype, top=10**6), Placement(tuple(devices), 1), outcome)
    job.read()
    job.answer()
    assert all(hasattr(reply, "top") for reply in outcome.replies.values()), outcome.replies
    return torch.tensor([[logit for _, logit in sorted(reply.top[0])] for _, reply in sorted(outcome.replies.items())])


def assert_alike(half, exact):
    """Far closer to the same question's exact logits than another question's are."""
    distances = torch.cdist(half, exact)
    assert (3 * distances.diagonal() < distances.topk(2, largest=False).values[:, 1]).all(), distances


def test_we_count_the_gpus_that_torch_does():
    assert cuda_count() == GPUS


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
    done = suite(
        tmp_path, f"--av-model={tiny_mini}", "--av-limit=20", "--av-questions=8", "--av-update", "--av-exact", name=name
    )
    assert done.status == 0, done.output
    provenance = [*done.results["runs"], *done.results["analyses"]][0]["provenance"]
    assert (provenance["device"], provenance["dtype"]) == ("cuda", "bfloat16")


def test_the_full_size_benchmark_model_costs_what_the_real_one_does(tmp_path):
    shapes = {name: list(tensor.shape) for name, tensor in empty_model(tmp_path / "model", FULL).items()}
    real = json.loads((ORACLE / "real_shapes.json").read_text())
    assert shapes == {name: real.get(name) for name in shapes}
    assert flops(shapes) == flops(real)


@pytest.mark.parametrize("length", [1, 200])
def test_beats_positions_as_a_matrix_product_equal_the_convolution(length):
    random = torch.Generator().manual_seed(0)
    given = [torch.randn(shape, generator=random, dtype=torch.float64) for shape in [(length, 48), (48, 3, 128), (48,)]]
    torch.testing.assert_close(as_matrix_product(*given), as_convolution(*given))


@pytest.mark.parametrize(("family", "name"), list(zip(["llama", "qwen2", "qwen2_5_omni"], PLAIN_NORMS, strict=True)))
def test_the_fused_norm_equals_each_one_that_it_replaces(family, name):
    norm = getattr(import_module(f"transformers.models.{family}.modeling_{family}"), name)(16, eps=0.1)
    states = torch.randn(3, 16, generator=torch.Generator().manual_seed(0))
    norm.weight.data = states[0] + 2
    expected, norm.__class__ = norm(states), FusedRmsNorm
    torch.testing.assert_close(norm(states), expected)


def test_helper_processes_decode_alike_and_a_crash_costs_one_clip(tmp_path):
    helpers = Helpers(1)
    try:
        with pytest.raises(InputError, match=r"7: could not be decoded: .* exit status 7"):
            helpers(os._exit, 7)
        with pytest.raises(InputError, match=r"gone\.mp4: no such file"):
            Clip(tmp_path / "gone.mp4", decoding=helpers)
        here, there = Clip(CLIPS[0]), Clip(CLIPS[0], decoding=helpers)
        assert here.info == there.info
        assert (here.even_frames(4) == there.even_frames(4)).all() and (here.sound() == there.sound()).all()
    finally:
        stop_replicas(helpers.replicas)


@needs_gpu
@pytest.mark.parametrize("write", [write_qwen25_omni, write_qwen3_omni, write_gemma4, write_video_llava])
def test_the_transformers_families_give_the_cpus_logits_on_a_gpu(tmp_path, write):
    model = write(tmp_path / "model")
    first_logits(model, "bfloat16", ["cuda:0"])
    on_gpu, on_cpu = (first_logits(model, "float32", [device]) for device in ("cuda:0", "cpu"))
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-2, rtol=0)


@needs_gpu
def test_training_on_a_gpu_lowers_the_loss(tmp_path, tiny_mini):
    def validation_loss(steps):
        options = f"--model={tiny_mini}", f"--data={DEMO_FILE}", f"--out={steps}", f"--steps={steps}", "--cache=cache"
        done = command(tmp_path, "train", "amd", *options, "--validation-share=0.1")
        assert done.status == 0, done.output
        record = json.loads((tmp_path / str(steps) / "avconflict.json").read_text())
        assert record["settings"]["dtype"] == "bfloat16"
        return record["validation"]["loss"]

    assert validation_loss(40) < validation_loss(1)
