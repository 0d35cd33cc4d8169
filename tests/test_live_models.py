import copy
import json
import random
import signal
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from support.live_run import stored_answers
from support.tiny_omni import write_qwen25_omni
from support.toned_clips import write_clip

from avconflict import InputError, evaluate
from avconflict.harness.compute.devices import Placement
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.kinds import LocalModel
from avconflict.models import runner

MODELS = {
    "qwen2.5": ("Qwen2_5OmniThinker", "qwen2_5_omni_thinker", True),
    "qwen3": ("Qwen3OmniMoeThinker", "qwen3_omni_moe_thinker", True),
    "gemma": ("Gemma4", "gemma4", True),
    "gemma-deaf": ("Gemma4", "gemma4", False),
    "gemma-unified": ("Gemma4Unified", "gemma4_unified", True),
    "llava": ("VideoLlava", "video_llava", False),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    write_clip(folder / "videos" / "tone.mp4", 440)
    (folder / "set.json").write_text(json.dumps([{"video_id": "tone", "text": "Rain?", "label": "No"}]))
    return folder / "set.json"


@pytest.fixture
def answer(data, monkeypatch):
    """Through evaluate, with the engine's logits beside the text, since a random model's text says little."""

    def generate(family, clips, top, real=runner.generate):
        replies.extend(real(family, clips, 5))
        return replies[-1:]

    def run_here(self, _, jobs):
        """A replica would import torch again for each saved model."""
        return ((job, runner.run(job, Placement(("cpu",), 1))) for job in jobs)

    def answer(model, processor=None, **options):
        replies.clear()
        result = evaluate(model, data, processor=processor, frames=2, max_new_tokens=2, **options)
        answer.provenance = result.provenance
        assert [item.answer for item in result.items.values()] == [reply.text for reply in replies]
        return replies[0]

    replies = []
    monkeypatch.setattr(runner, "generate", generate)
    monkeypatch.setattr(LocalModel, "run", run_here)
    monkeypatch.setattr(LocalModel, "shelf", lambda *_: None)
    return answer


def lora():
    targets = r".*model\.layers.*\.(q|o)_proj"
    return LoraConfig(r=2, target_modules=targets, lora_dropout=0.3, init_lora_weights=False)


def in_training(folders, name="qwen2.5", **options):
    torch.manual_seed(0)
    model = getattr(transformers, MODELS[name][0] + "ForConditionalGeneration").from_pretrained(
        folders(name), **options
    )
    model.gradient_checkpointing_enable()
    model.enable_input_require_grads()
    model.config.get_text_config().use_cache = False
    return get_peft_model(model, lora()).train(), transformers.AutoProcessor.from_pretrained(folders(name))


def language_model(model):
    return next(module for module in model.modules() if "embed_tokens" in module._modules)


def assert_same(ours, theirs):
    assert (ours.text, ours.input_tokens) == (theirs.text, theirs.input_tokens)
    for step, expected in zip(ours.top, theirs.top, strict=True):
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
def test_a_live_peft_model_answers_as_if_saved_and_loaded_and_is_left_as_found(name, folders, answer, tmp_path):
    model, processor = in_training(folders, name, attn_implementation="eager")
    model.save_pretrained(tmp_path)
    decoders = ["greedy", "avcd:tau=0", "vcd", "vcd-star:tau=0", "mad"] if name == "qwen2.5" else ["greedy"]
    expected = {decoder: answer(tmp_path, decoder=decoder) for decoder in decoders}
    processor.tokenizer("Rain?", truncation=True, max_length=3)
    language_model(model).layers[0].eval().register_forward_hook(draw)
    language_model(model).config.update({"return_dict": False, "output_hidden_states": True})
    torch.backends.cuda.enable_cudnn_sdp(True)
    before = state(model, processor)
    for decoder in decoders:
        assert_same(answer(model, processor, decoder=decoder), expected[decoder])
    about = [answer.provenance[key] for key in ("family", "hears", "dtype", "device")]
    assert about == [*MODELS[name][1:], "float32", "cpu"]
    assert state(model, processor) == before


def test_the_adapter_and_weights_of_the_moment_answer(folders, answer, tmp_path):
    model, processor = in_training(folders)
    model.add_adapter("other", lora())
    model.save_pretrained(tmp_path)
    first, base = answer(model, processor), answer(folders("qwen2.5"))
    with model.disable_adapter():
        assert_same(answer(model, processor), base)
    model.set_adapter("other")
    other = answer(model, processor)
    assert_same(other, answer(tmp_path / "other"))
    for weight in model.get_encoder("image").parameters():
        weight.data *= 2
    changed = answer(model, processor, cache=tmp_path / "store")
    assert (tmp_path / "store").exists() and not stored_answers(tmp_path / "store")
    tops = [reply.top[0][0][1] for reply in (first, base, other, changed)]
    assert np.diff(sorted(tops)).min() > 1e-3


def test_a_whole_omni_answers_as_its_thinker_in_any_wrapper_or_mode_of_the_caller(answer, tmp_path):
    folder = write_qwen25_omni(tmp_path, talker=False)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    whole = transformers.Qwen2_5OmniForConditionalGeneration(transformers.AutoConfig.from_pretrained(folder))
    whole.thinker = transformers.Qwen2_5OmniThinkerForConditionalGeneration.from_pretrained(folder)
    expected = answer(folder)
    for mode in (torch.inference_mode(), torch.autocast("cpu"), torch.device("meta")):
        with mode:
            found = answer(whole, processor)
        assert_same(found, expected)
    assert_same(answer(torch.nn.DataParallel(whole), processor), expected)
    mixed = Accelerator(cpu=True, mixed_precision="bf16").prepare(copy.deepcopy(whole.thinker))
    AcceleratorState._reset_state(reset_partial_state=True)
    assert_same(answer(mixed, processor), expected)
    answer(whole.bfloat16(), processor)
    assert (answer.provenance["family"], answer.provenance["dtype"]) == ("qwen2_5_omni", "bfloat16")


def test_a_head_that_is_trained_in_float32_on_a_half_precision_base_answers_as_in_half_precision(folders, answer):
    model, processor = in_training(folders, dtype=torch.bfloat16)
    expected = answer(model, processor)
    model.get_output_embeddings().float().requires_grad_()
    found = answer(model, processor)
    assert (answer.provenance["dtype"], found.tokens[0]) == ("bfloat16", expected.tokens[0])
    assert found.top[0][0][1] == pytest.approx(expected.top[0][0][1], abs=0.1)


@pytest.mark.parametrize("precision", [nullcontext, lambda: torch.autocast("cpu")], ids=["float32", "autocast"])
def test_training_goes_on_with_the_same_losses(folders, answer, precision):
    def losses(evaluated):
        model, processor = in_training(folders)
        kept = {}
        # As a module that builds a table on first use, which here is during an evaluation.
        language_model(model).norm.register_forward_hook(lambda _, __, out: out * kept.setdefault(0, torch.ones(1)))
        optimizer, found = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 0.01), []
        for step in range(4):
            with precision():
                if evaluated:
                    assert answer(model, processor).tokens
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
def test_all_is_restored_after_an_interruption_and_no_alarm_is_set(folders, answer, error, monkeypatch):
    def interrupt(*_):
        draw()
        raise error

    alarms = []
    monkeypatch.setattr(signal, "setitimer", lambda *arguments: alarms.append(arguments))
    model, processor = in_training(folders)
    handle = language_model(model).layers[-1].mlp.up_proj.register_forward_hook(interrupt)
    before = state(model, processor)
    with pytest.raises(error):
        answer(model, processor)
    assert state(model, processor) == before
    handle.remove()
    assert answer(model, processor).tokens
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
        (torch.nn.Linear, None, "is a class"),
        (language, processor, "For mini or VideoLLaMA2, pass its folder"),
        (prompted, processor, "peft's own forward pass"),
    ]:
        with pytest.raises(InputError, match=cause):
            evaluate(wrong, processor=given)


def test_an_object_answers_in_eval_mode_and_its_modules_and_the_random_streams_are_restored(data):
    network = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Dropout().eval())

    class Own:
        hears, fails = False, False

        def answer(self, clip, prompts):
            said = f" {network.training} {clip.even_frames(2).shape} {prompts[0].text}"
            network.train(), draw()
            return [said] if not self.fails else 1 / 0

    model, before = Own(), torch.get_rng_state()
    result = evaluate(model, data, suffix="")
    assert (result.provenance["family"], result.hears) == ("python", False)
    assert list(result.to_pandas().answer) == ["False (2, 32, 32, 3) Rain?"]
    model.fails = True
    with pytest.raises(InputError, match="ZeroDivisionError: division by zero"):
        evaluate(model, data)
    assert [module.training for module in network.modules()] == [True, True, False]
    assert torch.equal(torch.get_rng_state(), before)
