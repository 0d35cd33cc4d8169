"""`train lora` and `train dpo` on each family, against transformers and peft with one question at a time."""

import json
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from support.families import load
from support.made_up import write_json
from support.oracle import shallow_checkpoint
from support.running import suite_here
from support.stock import stock_inputs, stock_model
from support.suite import DEMO_VIDEOS
from support.training import losses, trained, write_questions
from torch.nn.functional import cross_entropy, logsigmoid
from transformers import AutoProcessor, AutoTokenizer

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import Options
from avconflict.harness.model.variants import read_record
from avconflict.models.loading import load_pretrained
from avconflict.models.videollama2.weights import LanguageModel
from avconflict.training import stages
from avconflict.training.examples import Sample
from avconflict.training.loss import dpo_losses
from avconflict.training.plan import Stage
from avconflict.training.stages import train

FAMILIES = ["qwen2.5", "qwen3", "gemma", "videollama2"]
END_TAGS = {"gemma": "<turn|>"}
OPTIONS = Options(videos=DEMO_VIDEOS, dtype="float32")
# Every step takes the same two clips, so that the losses of two steps can be compared.
PLAIN = {"swap_rate": 0, "mute_rate": 0, "blank_rate": 0, "validation_share": 0, "dpo_likelihood_weight": 0}
SETTINGS = PLAIN | {"steps": 3, "batch_size": 2, "learning_rate": 2e-3, "lora_rank": 4, "lora_alpha": 8}
inputs_of = cache(stock_inputs)  # DPO asks each question four times.


@pytest.fixture(scope="module")
def stage_of(folders, tmp_path_factory):
    root = tmp_path_factory.mktemp("remedies")
    data = write_questions(root / "data.json", clips=2)

    def stage(name, method):
        base = shallow_checkpoint(tmp_path_factory) if name == "videollama2" else folders(name)
        return Stage(method, data, root / f"{name}-{method}", str(base), settings=SETTINGS, options=OPTIONS)

    return stage


@pytest.fixture(scope="module")
def trainers(stage_of):
    return cache(lambda name, method: trained(stage_of(name, method)))


class Plain:
    """The saved adapter on the stock model. VideoLLaMA2's is its language model, after our prefix."""

    def __init__(self, name, trainer):
        self.name, self.subject, self.base = name, trainer.subject, trainer.plan.start.base.folder()
        is_ours = name == "videollama2"
        stock = load_pretrained(LanguageModel, self.base, torch.float32, ["cpu"]) if is_ours else None
        stock = stock or stock_model(name, self.base)
        # An older transformers takes a thinker's adapter only on the whole model.
        is_older = name.startswith("qwen") and not hasattr(stock.model, "language_model")
        whole = torch.nn.ModuleDict({"thinker": stock}) if is_older else stock
        self.peft = PeftModel.from_pretrained(whole, trainer.plan.stage.out, is_trainable=True).eval()
        self.model = stock
        self.tokenizer = AutoTokenizer.from_pretrained(self.base)

    def token_losses(self, sample, question, answer):
        text = answer + END_TAGS.get(self.name, "<|im_end|>")
        ids = torch.tensor(self.tokenizer.encode(text, add_special_tokens=False))
        return cross_entropy(self._logits(sample, question, ids)[0, -len(ids) - 1 : -1], ids, reduction="none")

    def dpo_loss(self, sample, exchange):
        def margin():
            wrong = {"Yes": "No", "No": "Yes"}[exchange.answer]
            right, wrong = (
                -self.token_losses(sample, exchange.question, own).sum() for own in (exchange.answer, wrong)
            )
            return right - wrong

        with torch.no_grad(), self.peft.disable_adapter():
            reference = margin()
        return -logsigmoid(0.1 * (margin() - reference))

    def _logits(self, sample, question, ids):
        if self.name == "videollama2":
            asked = torch.tensor(self.subject.family.question_ids(question, self.subject.inputs))
            text = self.model.get_input_embeddings()(torch.cat([asked, ids]))
            return self.model(inputs_embeds=torch.cat([self.subject.prefix(sample).embeds, text])[None]).logits
        paths = sample.picture.files.picture, sample.sound.files.sound
        inputs = dict(inputs_of(self.name, self.base, paths[0], question, sound_path=paths[1]))
        tails = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "mm_token_type_ids": torch.zeros_like(ids)}
        inputs |= {name: torch.cat([inputs[name], tails[name][None]], 1) for name in tails.keys() & inputs}
        return self.model(**inputs, use_cache=False).logits


def gradients(loss, model, among):
    weights = dict(model.named_parameters())
    return dict(zip(among, torch.autograd.grad(loss, [weights[name] for name in among]), strict=True))


@pytest.mark.parametrize("method", ["lora", "dpo"])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_loss_falls_and_it_and_its_gradients_equal_a_plain_step_on_the_saved_adapter(name, method, trainers):
    trainer = trainers(name, method)
    first, *_, last = losses(trainer.plan.stage.out)
    assert last < first and (method == "lora" or first == pytest.approx(np.log(2)))

    one, other = trainer.plan.training
    samples = [Sample(one, one, one.exchanges[:2]), Sample(one, other, other.exchanges[:1])]
    plain, family, names = Plain(name, trainer), trainer.subject.family, list(trainer.trained.lora)
    with family.packed_attention():
        loss = trainer.objective.summed(trainer.subject, samples) / 3
        ours = gradients(loss, family.model, names)
    expected = 0
    for sample in samples:
        for own in sample.exchanges:
            is_dpo = method == "dpo"
            expected += (
                plain.dpo_loss(sample, own) if is_dpo else plain.token_losses(sample, own.question, own.answer).mean()
            )
    theirs = gradients(expected / 3, plain.model, names)
    torch.testing.assert_close(loss, expected / 3, atol=1e-4, rtol=0)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert max(gradient.abs().max() for gradient in ours.values()) > 1e-3


@pytest.mark.parametrize(
    ("policy", "reference", "beta", "expected"),
    [
        ([-0.4, -1.9], [-1.2, -0.6], 0.1, 0.5936496),
        ([-7.5, -0.02], [-3.0, -2.5], 0.1, 1.1018502),
        ([-31.0, -58.5], [-40.25, -35.0], 0.5, 1e-7),
    ],
)
def test_the_dpo_loss_is_trls(policy, reference, beta, expected):
    """TRL 1.21's DPOTrainer gave these, on the log-probabilities of the chosen and then the rejected answer."""
    ours = dpo_losses(torch.tensor(policy), torch.tensor(reference), beta)
    assert ours.item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3"])
def test_a_thinkers_adapter_has_the_paths_that_vllm_maps_and_leaves_the_towers_alone(name, trainers):
    out = trainers(name, "lora").plan.stage.out
    names = load_file(out / "adapter_model.safetensors")
    assert names and all(own.startswith("base_model.model.thinker.model.layers.") for own in names)
    assert not (out / "connector.safetensors").exists()


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_the_saved_adapter_loads_as_it_was_trained(name, trainers):
    trainer = trainers(name, "dpo")
    family, sample = load(trainer.plan.stage.model), trainer.schedule.batch(0)[:1]
    untrained = replace(trainer.subject, family=family).scores(sample)[0][0].logits
    family.use(trainer.plan.stage.out)
    ours, theirs = (
        own.scores(sample)[0][0].logits for own in (replace(trainer.subject, family=family), trainer.subject)
    )
    torch.testing.assert_close(ours, theirs)
    assert not torch.allclose(ours, untrained, atol=1e-3)


def test_by_default_dpo_also_keeps_the_right_answer_likely(stage_of, tmp_path):
    settings = SETTINGS | {"steps": 1, "dpo_likelihood_weight": None}
    train(replace(stage_of("gemma", "dpo"), out=tmp_path, settings=settings))
    stage = replace(stage_of("gemma", "lora"), out=tmp_path / "lora", settings=settings)
    train(replace(stage, data=write_json(tmp_path / "closed.json", closed_rows(stage.data))))
    assert losses(tmp_path)[0] == pytest.approx(np.log(2) + losses(tmp_path / "lora")[0], abs=1e-4)


def closed_rows(data):
    return [row for row in json.loads(data.read_text()) if row["label"] in ("Yes", "No")]


def test_dpo_after_lora_keeps_to_the_adapter_that_it_started_from(stage_of, trainers, tmp_path):
    start = trainers("qwen2.5", "lora").plan.stage.out
    before = load_file(start / "adapter_model.safetensors")
    train(replace(stage_of("qwen2.5", "dpo"), model=str(start), out=tmp_path))
    first, *_, last = losses(tmp_path)
    assert last < first == pytest.approx(np.log(2))
    after = load_file(tmp_path / "adapter_model.safetensors")
    assert all(0 < (after[name] - before[name]).abs().max() < 0.01 for name in before)


def test_every_checkpoint_is_kept_and_the_best_is_marked_and_can_be_evaluated(stage_of, tmp_path):
    settings = {"steps": 3, "batch_size": 1, "save_every": 1, "validation_share": 0.1, "learning_rate": 0.02}
    data, out, said = write_questions(tmp_path / "data.json", clips=14), tmp_path / "run", []
    options = replace(OPTIONS, frames=2)
    train(replace(stage_of("qwen2.5", "lora"), data=data, out=out, settings=settings, options=options), said.append)
    scores = {step: read_record(out / f"checkpoint-{step}").validation for step in (1, 2, 3)}
    best = max(scores, key=lambda step: (scores[step]["balanced_accuracy"], -scores[step]["loss"]))
    assert (out / "best").resolve() == out / f"checkpoint-{best}"
    assert {"accuracy", "accuracy_mute", "accuracy_blank"} <= scores[best].keys()
    assert said[-1].endswith(f"Evaluate it with --av-model={out}/checkpoint-{best} --av-frames=2")
    asked = f"--av-data={data}", f"--av-videos={DEMO_VIDEOS}", "--av-limit=1", "--av-frames=2"
    finished = suite_here(tmp_path, f"--av-model=best={out}/best", *asked, "--av-update", "--av-exact")
    assert finished.answers(0), finished.output


def test_a_conversation_is_worded_as_the_chat_template_words_it(folders, stage_of, tmp_path):
    turns = ["What is it?", "A dog.", "Is it loud?", "Very."]
    rows = [{"from": ("human", "gpt")[index % 2], "value": text} for index, text in enumerate(turns)]
    data = write_json(tmp_path / "data.json", [{"video": min(DEMO_VIDEOS.iterdir()).name, "conversations": rows}])
    trainer = trained(
        replace(stage_of("gemma", "lora"), data=data, out=tmp_path / "out", settings=PLAIN | {"steps": 1})
    )
    (clip,) = trainer.plan.training
    ids = trainer.subject.question_ids(clip.exchanges[1], trainer.subject.prefix(Sample(clip, clip, ())))
    parts = [[{"type": "text", "text": text}] for text in turns[:3]]
    messages = [{"role": ("user", "assistant")[index % 2], "content": part} for index, part in enumerate(parts)]
    whole = AutoProcessor.from_pretrained(folders("gemma")).apply_chat_template(messages, add_generation_prompt=True)
    assert trainer.subject.family.tokenizer.decode(ids).endswith(whole[whole.index(turns[0]) :])


def test_a_deaf_model_is_not_taught_to_guess_the_sound(stage_of, tmp_path):
    said = []
    stage = replace(stage_of("gemma-deaf", "lora"), out=tmp_path, settings={"steps": 1, "validation_share": 0})
    train(stage, said.append)
    assert "with 4 questions" in said[0] and "7 of 11 questions are left out: they need the sound" in said[0]
    assert "No sample is swapped or silent: the model cannot hear" in said[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "tati"}, "use lora or dpo"),
        ({"model": "openai:m@http://127.0.0.1:9/v1"}, "only a model that we load"),
        ({"model": "always-no"}, "only a model that we load"),
        ({"settings": {"projector_learning_rate": 1e-4}}, "projector_learning_rate must be 0"),
        ({"settings": {"mute_rate": 0.6, "blank_rate": 0.6}}, "add up to at most 1"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_it_loads(change, cause, stage_of, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "load_family", pytest.fail)
    with pytest.raises(InputError, match=cause):
        train(replace(stage_of("qwen2.5", "lora"), out=tmp_path / "out", **change))
    assert not (tmp_path / "out").exists()


def test_a_quantized_model_and_another_trainers_folder_are_refused(stage_of, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "load_family", pytest.fail)
    stage = stage_of("qwen2.5", "lora")
    config = shutil.copytree(stage.model, tmp_path / "quantized") / "config.json"
    write_json(config, json.loads(config.read_text()) | {"quantization_config": {"quant_method": "awq"}})
    with pytest.raises(InputError, match="is quantized"):
        train(replace(stage, model=str(config.parent), out=tmp_path / "out"))
    (tmp_path / "theirs" / "checkpoint-50").mkdir(parents=True)
    with pytest.raises(InputError, match="another run's checkpoints"):
        train(replace(stage, out=tmp_path / "theirs"))
