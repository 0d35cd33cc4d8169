"""p_options from each kind of model."""

import math

import pytest
import torch
from support.running import run_prompts
from support.suite import DEMO_VIDEOS

from avconflict.harness.compute.fill import Failure
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.confidence import answer_position
from avconflict.harness.model.decoders import PLAIN
from avconflict.harness.model.jobs import ClipRequests, Job, Request
from avconflict.models.external.chat import Completion
from avconflict.models.external.in_memory import adopted
from avconflict.models.loading import load_family

CLIP = ClipFiles.of(min(DEMO_VIDEOS.iterdir()))


@pytest.fixture(scope="module")
def family(tiny_mini):
    return load_family(find_checkpoint(str(tiny_mini)).base, "float32", ["cpu"])


@pytest.mark.parametrize(
    ("tokens", "place"),
    [
        (["B"], 0),
        (["**", "C", "**", ".", " A", " dog"], 1),
        (["The", " answer", " is", " (B", ")"], 3),
        (["<think>", "A", " or", " B", "</think>", "<answer>", "B", "</answer>"], 6),
        ([" ", "Based", " on", " A", " dog"], 1),
        (["Answer", ":", " E"], 0),
        (["A", " dog", " barks", ",", " so", " the", " answer", " is", " C", "."], 8),
        (["B", ".", " Rain", ".", " So", " B"], 0),
        (["Either", " A", " or", " B"], 0),
    ],
)
def test_they_are_taken_where_the_letter_is_said(tokens, place):
    assert answer_position(lambda length: "".join(tokens[:length]), tokens, 4) == place


@pytest.mark.parametrize("decoder", ["greedy", "mad", "vcd", "avcd"])
def test_they_are_shares_of_the_scores_that_chose_the_token(decoder, family):
    prompts = [Prompt("Which?", 1, options=4), Prompt("Rain?", 1), Prompt("Who?", 1, options=10)]
    words = [family.token_text(token).strip() for token in range(len(family.tokenizer))]
    decoded, plain = (run_prompts(family, CLIP, prompts, own, top=len(words)) for own in (decoder, "greedy"))
    for prompt, *answers in zip(prompts[::2], decoded[::2], plain[::2], strict=True):
        letters = "ABCDEFGHIJ"[: prompt.options]
        chances = [[sum(math.exp(s) for t, s in a.top[0] if words[t] == own) for own in letters] for a in answers]
        expected = torch.tensor(next(filter(any, chances)), dtype=torch.float64)
        assert answers[0].p_options == pytest.approx((expected / expected.sum()).tolist(), abs=1e-5)
        assert answers[0].p_yes is None
    (alone,) = run_prompts(family, CLIP, prompts[1:2], decoder, top=len(words))
    assert (decoded[1].p_options, decoded[1].p_yes) == (None, pytest.approx(alone.p_yes, abs=1e-4))


def test_yes_and_no_are_not_guessed_for_a_choice(family):
    lengths = []
    with family.layers[0].register_forward_hook(lambda _, given, __: lengths.append(given[0].shape[1])):
        (answer,) = run_prompts(family, CLIP, [Prompt("Which?", 2, options=4)])
    assert lengths[0] == sum(answer.input_tokens.values())


def test_an_endpoints_letters_are_added_up():
    chances = {"B": 0.4, " B": 0.1, "(A": 0.2, "C": 0.1, "a": 0.1, "E": 0.1}
    listed = [{"token": token, "logprob": math.log(p)} for token, p in chances.items()]
    content = [{"token": "Answer:", "logprob": 0}, listed[1] | {"top_logprobs": listed}]
    reply = Completion.model_validate({"choices": [{"message": {"content": ""}, "logprobs": {"content": content}}]})
    assert reply.answer(4).p_options == pytest.approx([0.25, 0.625, 0.125, 0])
    assert reply.answer().p_yes is reply.answer(4).p_yes is None


@pytest.mark.parametrize(
    ("given", "kept"), [([0.1, 0.3], [0.25, 0.75]), (None, None), ([1], "2 prob"), ([0, 0], "all 0"), ([2, 1], "to 1")]
)
def test_a_models_own_are_checked_and_scaled(given, kept):
    class Model:
        def answer(self, clip, prompts):
            return [{"text": "B", "p_options": given}]

    request = Request("key", None, PLAIN, Prompt("Which?", 1, options=2))
    with adopted(Model(), None) as live:
        reply = live.run(Job((ClipRequests(CLIP, Inputs(), (request,)),), "float32")).replies["key"]
    assert kept in reply.cause if isinstance(reply, Failure) else reply.p_options == pytest.approx(kept)
