import copy
import random
import signal
from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from support.tiny_gemma import write_deaf_gemma4, write_gemma4, write_gemma4_unified
from support.tiny_omni import write_qwen3_omni, write_qwen25_omni
from support.tiny_video_llava import write_video_llava
from support.toned_clips import write_clip

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement
from avconflict.harness.compute.fill import Failure
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import BaseWeights, Checkpoint, find_checkpoint
from avconflict.harness.model.decoders import parse_decoder
from avconflict.harness.model.jobs import Answer, ClipRequests, Job, Request
from avconflict.models import runner
from avconflict.models.in_memory import adopted

MODELS = {
    "qwen2.5": (write_qwen25_omni, "Qwen2_5OmniThinker", "qwen2_5_omni_thinker", True),
    "qwen3": (write_qwen3_omni, "Qwen3OmniMoeThinker", "qwen3_omni_moe_thinker", True),
    "gemma": (write_gemma4, "Gemma4", "gemma4", True),
    "gemma-deaf": (write_deaf_gemma4, "Gemma4", "gemma4", False),
    "gemma-unified": (write_gemma4_unified, "Gemma4Unified", "gemma4_unified", True),
    "llava": (write_video_llava, "VideoLlava", "video_llava", False),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return cache(lambda name: MODELS[name][0](tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    clip = ClipFiles.of(write_clip(folder / "tone.mp4", 440))
    nowhere = Checkpoint(BaseWeights("live", "any"), folder / "no-adapter", folder / "no-intervention")

    def job(decoders=("greedy",), checkpoint=nowhere):
        requests = tuple(Request(name, checkpoint, parse_decoder(name), Prompt("Rain?", 2)) for name in decoders)
        return Job((ClipRequests(clip, requests),), Inputs(frames=2), "float32", top=5)

    return job


def lora():
    targets = r".*language_model.*\.(q|o)_proj"
    return LoraConfig(r=2, target_modules=targets, lora_dropout=0.3, init_lora_weights=False)


def in_training(folders, name="qwen2.5", **options):
    torch.manual_seed(0)
    model = getattr(transformers, MODELS[name][1] + "ForConditionalGeneration").from_pretrained(
        folders(name), **options
    )
    model.activation_checkpointing_enable()
    model.enable_input_require_grads()
    model.config.get_text_config().use_cache = False
    return get_peft_model(model, lora()).train(), transformers.AutoProcessor.from_pretrained(folders(name))


def answers(model, processor, job):
    with adopted(model, processor) as live:
        return live.run(job).replies


def loaded_answers(folder, job, decoders=("greedy",)):
    return runner.run(job(decoders, find_checkpoint(str(folder))), Placement(("cpu",), 1)).replies


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, answer in ours.items():
        assert isinstance(answer, Answer), answer
        assert (answer.text, answer.input_tokens) == (theirs[key].text, theirs[key].input_tokens)
        for step, expected in zip(answer.top, theirs[key].top, strict=True):
            torch.testing.assert_close(torch.tensor(step), torch.tensor(expected), atol=1e-4, rtol=0)


def state(model, processor):
    def held(value):
        return (id(value), [(key, id(item)) for key, item in value.items()]) if isinstance(value, dict) else id(value)

    tokenizer = processor.tokenizer.backend_tokenizer
    return {
        "modules": [(type(m), {name: held(value) for name, value in vars(m).items()}) for m in model.modules()],
        "configs": [repr(vars(module.config)) for module in model.modules() if "config" in vars(module)],
        "weights": [(p.data_ptr(), p._version, p.stride(), p.requires_grad, id(p.grad)) for p in model.parameters()],
        "tokenizer": (tokenizer.padding, tokenizer.truncation),
        "random": (random.getstate(), np.random.get_state()[1:3].__repr__(), torch.get_rng_state().tolist()),
        "torch": (torch.is_grad_enabled(), torch.get_num_threads(), torch.backends.cuda.cudnn_sdp_enabled()),
        "signals": [signal.getsignal(number) for number in (signal.SIGALRM, signal.SIGINT)],
    }


def draw(*_):
    random.random(), np.random.rand(), torch.rand(1)


@pytest.mark.parametrize("name", MODELS)
def test_a_live_peft_model_answers_as_its_adapter_saved_and_loaded_and_is_left_as_found(name, folders, job, tmp_path):
    model, processor = in_training(folders, name, attn_implementation="eager")
    model.save_pretrained(tmp_path)
    decoders = ["greedy", "avcd:tau=0", "vcd", "vcd-star:tau=0", "mad"] if name == "qwen2.5" else ["greedy"]
    expected = loaded_answers(tmp_path, job, decoders)
    processor.tokenizer("Rain?", truncation=True, max_length=3)
    model.get_decoder().layers[0].eval().register_forward_hook(draw)
    model.get_decoder().config.update({"return_dict": False, "output_hidden_states": True})
    torch.backends.cuda.enable_cudnn_sdp(True)
    before = state(model, processor)
    with adopted(model, processor) as live:
        assert (live.family, live.hears, live.dtype, live.device_kind) == (*MODELS[name][2:], "float32", "cpu")
        assert_same(live.run(job(decoders)).replies, expected)
    assert state(model, processor) == before


def test_the_adapter_and_weights_of_the_moment_answer(folders, job, tmp_path):
    model, processor = in_training(folders)
    model.add_adapter("other", lora())
    model.save_pretrained(tmp_path)
    first, base = answers(model, processor, job()), loaded_answers(folders("qwen2.5"), job)
    with model.disable_adapter():
        assert_same(answers(model, processor, job()), base)
    model.set_adapter("other")
    other = answers(model, processor, job())
    assert_same(other, loaded_answers(tmp_path / "other", job))
    for weight in model.get_base_model().model.visual.parameters():
        weight.data *= 2
    tops = [replies["greedy"].top[0][0][1] for replies in (first, base, other, answers(model, processor, job()))]
    assert np.diff(sorted(tops)).min() > 1e-3


def test_a_whole_omni_answers_as_its_thinker_in_any_wrapper_or_mode_of_the_caller(job, tmp_path):
    folder = write_qwen25_omni(tmp_path, talker=False)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    whole = transformers.Qwen2_5OmniForConditionalGeneration(transformers.AutoConfig.from_pretrained(folder))
    whole.thinker = transformers.Qwen2_5OmniThinkerForConditionalGeneration.from_pretrained(folder)
    expected = loaded_answers(folder, job)
    for mode in (torch.inference_mode(), torch.autocast("cpu"), torch.device("meta")):
        with mode:
            found = answers(whole, processor, job())
        assert_same(found, expected)
    assert_same(answers(torch.nn.DataParallel(whole), processor, job()), expected)
    mixed = Accelerator(cpu=True, mixed_precision="bf16").prepare(copy.deepcopy(whole.thinker))
    AcceleratorState._reset_state(reset_partial_state=True)
    assert_same(answers(mixed, processor, job()), expected)
    with adopted(whole.bfloat16(), processor) as live:
        assert (live.family, live.dtype) == ("qwen2_5_omni", "bfloat16")
        assert isinstance(live.run(job()).replies["greedy"], Answer)


def test_a_head_that_is_trained_in_float32_on_a_half_precision_base_answers_as_in_half_precision(folders, job):
    model, processor = in_training(folders, dtype=torch.bfloat16)
    expected = answers(model, processor, job())["greedy"]
    model.get_output_embeddings().float().requires_grad_()
    with adopted(model, processor) as live:
        found = live.run(job()).replies["greedy"]
    assert (live.dtype, found.tokens[0]) == ("bfloat16", expected.tokens[0])
    assert found.top[0][0][1] == pytest.approx(expected.top[0][0][1], abs=0.1)


@pytest.mark.parametrize("precision", [nullcontext, lambda: torch.autocast("cpu")], ids=["float32", "autocast"])
def test_training_goes_on_with_the_same_losses(folders, job, precision):
    def losses(evaluated):
        model, processor = in_training(folders)
        kept = {}
        # As a module that builds a table on first use, which here is during an evaluation.
        model.get_decoder().norm.register_forward_hook(lambda _, __, out: out * kept.setdefault(0, torch.ones(1)))
        optimizer, found = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 0.01), []
        for step in range(4):
            with precision():
                if evaluated:
                    assert isinstance(answers(model, processor, job())["greedy"], Answer)
                ids = torch.randint(50, 200, (1, 9))
                loss = model(input_ids=ids, labels=ids).loss
            loss.backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
            found.append(loss.item())
        return found

    assert losses(evaluated=True) == losses(evaluated=False)


@pytest.mark.parametrize("error", [KeyboardInterrupt, torch.AcceleratorError])
def test_all_is_restored_after_an_interruption_and_no_alarm_is_set(folders, job, error, monkeypatch):
    def interrupt(*_):
        draw()
        raise error

    alarms = []
    monkeypatch.setattr(signal, "setitimer", lambda *arguments: alarms.append(arguments))
    model, processor = in_training(folders)
    handle = model.get_decoder().layers[-1].mlp.up_proj.register_forward_hook(interrupt)
    before = state(model, processor)
    with pytest.raises(error):
        answers(model, processor, job())
    assert state(model, processor) == before
    handle.remove()
    assert isinstance(answers(model, processor, job())["greedy"], Answer)
    assert not alarms


def test_what_cannot_be_evaluated_is_refused_with_the_cause(folders, tiny_mini):
    model, processor = in_training(folders, "llava")
    language = transformers.AutoModelForCausalLM.from_pretrained(
        find_checkpoint(str(tiny_mini)).base.folder("language")
    )
    prompted = get_peft_model(copy.deepcopy(language), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    for wrong, given, cause in [
        (model, None, "VideoLlavaProcessor as processor=, none was given"),
        (model, processor.tokenizer, "not a LlamaTokenizer"),
        (model.get_base_model().model, processor, "cannot generate text"),
        (copy.deepcopy(model).to("meta"), processor, "is on meta"),
        (torch.nn.Linear(1, 1), processor, "not a Linear"),
        ({}, None, "not a dict"),
        (language, processor, "For mini or VideoLLaMA2, pass its folder"),
        (prompted, processor, "peft's own forward pass"),
    ]:
        with pytest.raises(InputError, match=cause), adopted(wrong, given):
            pass


def test_an_object_answers_in_eval_mode_and_its_modules_and_the_random_streams_are_restored(job):
    network = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Dropout().eval())

    class Own:
        hears, fails = False, False

        def answer(self, clip, prompts):
            said = f" {network.training} {clip.even_frames(2).shape} {prompts[0].text}"
            network.train(), draw()
            return [said] if not self.fails else 1 / 0

    model, before = Own(), torch.get_rng_state()
    with adopted(model) as live:
        assert (live.family, live.hears) == ("python", False)
        assert live.run(job()).replies == {"greedy": Answer("False (2, 32, 32, 3) Rain?")}
        model.fails = True
        assert live.run(job()).replies == {"greedy": Failure("ZeroDivisionError: division by zero")}
    assert [module.training for module in network.modules()] == [True, True, False]
    assert torch.equal(torch.get_rng_state(), before)
