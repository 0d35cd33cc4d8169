"""Text before the clip. test_transformers_families.py compares it with those families' stock processors."""

import json
import sys
import weakref

import pytest
import torch
from support.oracle import shallow_checkpoint
from support.running import replicas_here, run_prompts, started_here
from support.stand_in_server import serving
from support.suite import DEMO_VIDEOS

import avconflict
from avconflict.harness.data.prompting import Prompt, Prompting
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.decoders import PLAIN
from avconflict.harness.model.external import Serving, parse_external
from avconflict.harness.model.jobs import ClipRequests, Request
from avconflict.models import packing
from avconflict.models.decoding import mad
from avconflict.models.decoding.passes import Pass
from avconflict.models.loaded_model import LoadedModel
from avconflict.models.loading import load_family
from avconflict.models.tokens import Modality

PATH = min(DEMO_VIDEOS.iterdir())
CLIP = ClipFiles.of(PATH)
PROMPTS = [Prompt("", 2, "\nIs the <video> of a dog?\n"), Prompt("Rain?", 2, "Watch. "), Prompt("A dog?", 2, "Watch. ")]


def load(folder):
    return load_family(find_checkpoint(str(folder)).base, "float32", ["cpu"])


@pytest.fixture(scope="module")
def family(tiny_mini):
    return load(tiny_mini)


def bare_prefix(family):
    model = LoadedModel(family)
    return model.encode(*model.views(CLIP, Inputs(), [None]))


def scores(answer):
    return torch.tensor([score for _, score in sorted(answer.top[0])])


@pytest.mark.parametrize("name", ["mini", "videollama2"])
@torch.inference_mode()
def test_it_equals_the_stock_language_model_on_the_whole_chat(name, family, tmp_path_factory):
    family = family if name == "mini" else load(shallow_checkpoint(tmp_path_factory))
    prefix, tokenizer = bare_prefix(family), family.tokenizer
    for prompt, answer in zip(PROMPTS, run_prompts(family, CLIP, PROMPTS, top=10_000), strict=True):
        chat = [{"role": "system", "content": family.system_prompt}] * bool(family.system_prompt)
        chat.append({"role": "user", "content": f"{prompt.before}CLIP\n{prompt.text}"})
        sides = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True).split("CLIP")
        ids = (torch.tensor(tokenizer.encode(side, add_special_tokens=False)) for side in sides)
        first, last = map(family.model.get_input_embeddings(), ids)
        embeds = torch.cat([first, prefix.embeds[prefix.modality != Modality.TEXT], last])
        expected = family.model(inputs_embeds=embeds[None]).logits[0, -1]
        torch.testing.assert_close(scores(answer), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("decoder", ["avcd:tau=0,beta=0", "vcd:beta=0", "vcd-star:tau=0,beta=0", "mad"])
def test_a_decoder_gives_the_same_together_and_alone(decoder, family):
    together = run_prompts(family, CLIP, PROMPTS, decoder, top=10_000)
    for prompt, answer in zip(PROMPTS, together, strict=True):
        (alone,) = run_prompts(family, CLIP, [prompt], decoder, top=10_000)
        torch.testing.assert_close(scores(answer), scores(alone), atol=1e-3, rtol=0)


def test_the_noised_branch_keeps_the_text(family, monkeypatch):
    monkeypatch.setattr("avconflict.models.loaded_model.add_noise", lambda x, random: x)
    contrasted, plain = (run_prompts(family, CLIP, PROMPTS[:1], own, top=10_000)[0] for own in ("vcd:beta=0", "greedy"))
    torch.testing.assert_close(scores(contrasted), scores(plain), atol=1e-3, rtol=0)


def test_avcds_language_is_the_question_on_both_sides_and_not_the_system_prompt(family):
    inputs, model = Inputs("Be brief."), LoadedModel(family)
    prefix = family.prefaced(model.encode(*model.views(CLIP, inputs, [None])), "Is the dog visible?", inputs)
    span = Pass(prefix, (5, 6)).span(Modality.TEXT)
    expected = family.text(family.tokenizer.encode("Is the dog visible?"), []).embeds
    assert torch.equal(prefix.embeds[span[:-2]], expected) and span[-2:].all()


def test_mad_weighs_the_senses_by_the_whole_question(family, monkeypatch):
    needs = []
    monkeypatch.setattr(mad, "modality_adaptive", lambda full, *others: needs.append(others[-2]) or full)
    for prompt in Prompt("Rain?", 1, "Watch."), Prompt("Watch.\nRain?", 1):
        run_prompts(family, CLIP, [prompt], "mad")
    torch.testing.assert_close(*needs, atol=1e-5, rtol=0)


def test_without_senses_the_whole_question_is_asked(family):
    prompts = [Prompt("Rain?", 1, "Watch."), Prompt("Watch.\nRain?", 1), Prompt("Rain?", 1)]
    split, whole, part = run_prompts(family, ClipFiles(None, None), prompts, top=3)
    assert split.top == whole.top != part.top


def test_each_text_has_one_prefix_and_few_are_held_at_once(family, monkeypatch):
    alive, counts, prefaced = weakref.WeakSet(), [], family.prefaced

    def counted(*arguments):
        alive.add(prefix := prefaced(*arguments))
        counts.append(len(alive))
        return prefix

    monkeypatch.setattr(family, "prefaced", counted)
    monkeypatch.setitem(packing.TOKENS_IN_FLIGHT, "cpu", 1)
    answers = run_prompts(family, CLIP, [Prompt(text, 1, f"{n}?") for text in "ab" for n in range(12)])
    assert all(answer.tokens for answer in answers) and len(counts) == 12 and max(counts) <= 3


def test_few_noised_prefixes_are_held_at_once(family, monkeypatch):
    alive, counts, noised = weakref.WeakSet(), [], LoadedModel.noised

    def counted(*arguments, **named):
        alive.add(prefix := noised(*arguments, **named))
        counts.append(len(alive))
        return prefix

    monkeypatch.setattr(LoadedModel, "noised", counted)
    monkeypatch.setitem(packing.TOKENS_IN_FLIGHT, "cpu", 1)
    run_prompts(family, CLIP, [Prompt(f"{n}?", 1, "Watch.") for n in range(5)], "vcd:beta=0")
    assert counts == [1] * 5


def ask(spec, folder, clip=CLIP):
    requests = tuple(Request(str(n), None, PLAIN, prompt) for n, prompt in enumerate(PROMPTS[:2]))
    with started_here(parse_external(spec, folder, Serving())) as running:
        return list(running.answer(ClipRequests(clip, Inputs(), requests)).values())


@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        (CLIP, [[PROMPTS[0].before, "video_url"], ["Watch. ", "video_url", "Rain?"]]),
        (ClipFiles(None, None), [[PROMPTS[0].before], ["Watch. \nRain?"]]),
    ],
)
def test_an_endpoint_gets_a_text_part_before_the_clip(clip, expected, tmp_path):
    with serving() as server:
        ask(f"openai:omni@{server.url}", tmp_path, clip)
    sent = [[part.get("text", part["type"]) for part in body["messages"][0]["content"]] for body in server.requests]
    assert sorted(sent[-2:]) == expected


WORKER = """
import json, sys
print("@avconflict", json.dumps({"protocol": 1, "hears": False, **json.loads(sys.argv[1])}), flush=True)
for request in map(json.loads, sys.stdin):
    answers = [json.dumps([question.get("before"), question["text"]]) for question in request["questions"]]
    print("@avconflict", json.dumps({"id": request["id"], "answers": answers}), flush=True)
"""


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"takes_before": True}, [[PROMPTS[0].before, ""], ["Watch. ", "Rain?"]]),
        ({}, [[None, PROMPTS[0].before], [None, "Watch. \nRain?"]]),
    ],
)
def test_a_worker_that_does_not_know_of_it_still_gets_the_whole_question(stated, expected, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    answers = ask(f"worker:{sys.executable} worker.py '{json.dumps(stated)}'", tmp_path)
    assert [json.loads(answer.text) for answer in answers] == expected


@pytest.mark.parametrize("knows", [True, False])
def test_the_results_say_when_it_was_moved(knows, monkeypatch):
    class Model:
        takes_before = knows

        def answer(self, clip, prompts):
            return [f"Yes {prompt.before!r} {prompt.text!r}" for prompt in prompts]

    monkeypatch.setattr(Prompting, "prompt", lambda *_, **__: Prompt("", 8, "Rain?"))
    with replicas_here():
        result = avconflict.evaluate(Model(), limit=1)
    assert {item.answer for item in result.items.values()} == {"Yes 'Rain?' ''" if knows else "Yes '' 'Rain?'"}
    assert any("takes_before" in note for note in result.notes) != knows
