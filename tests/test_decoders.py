import json
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.made_up import write_json
from support.oracle import shallow_checkpoint
from support.running import command_here, suite_here
from support.suite import DEMO_VIDEOS
from support.tiny_mini import write_tiny_mini
from support.tiny_omni import write_qwen25_omni
from support.tiny_video_llava import write_video_llava

from avconflict.harness.base import registry
from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.jobs import ClipRequests, Job, Outcome, Request
from avconflict.models.decoding import formulas
from avconflict.models.decoding.mad import MODALITY_QUESTION
from avconflict.models.decoding.step import Choice
from avconflict.models.loading import load_family
from avconflict.models.runner import RunningJob
from avconflict.models.tokens import Modality

CLIPS = sorted(DEMO_VIDEOS.iterdir())[:2]
QUESTIONS = ["Is the dog visible in the video?", "Rain? {0}"]
WRITERS = {"mini": write_tiny_mini, "omni": write_qwen25_omni, "deaf": write_video_llava}
INPUTS = Inputs(frames=2)


@pytest.fixture(scope="module")
def model(request, tmp_path_factory):
    name = getattr(request, "param", "mini")
    checkpoint = find_checkpoint(str(WRITERS[name](tmp_path_factory.mktemp(name))))
    return checkpoint, load_family(checkpoint.base, "float32", ["cpu"])


def answers(model, decoders, clips=CLIPS, questions=QUESTIONS, steps=3, top=0):
    """By decoder, clip and question, through the path that the suites take."""
    checkpoint, family = model

    def requests(clip):
        return [
            Request((d, clip, q), checkpoint, Decoder.parse(d), Prompt(q, steps)) for d in decoders for q in questions
        ]

    outcome, job = Outcome(), Job(tuple(ClipRequests(clip, INPUTS, requests(clip)) for clip in clips), "float32", top)
    running = RunningJob(family, job, Placement(("cpu",), 1), outcome)
    running.read()
    running.answer()
    return outcome.replies


def tokens(replies, decoder):
    return [reply.tokens for key, reply in replies.items() if key[0] == decoder]


def test_the_formulas_by_hand():
    full, v, a, both = torch.tensor([1.0, 2]), torch.tensor([3.0, 0]), torch.tensor([0.0, 5]), torch.tensor([4.0, 1])
    assert formulas.trimodal(full, v, a, both, 2, 0.5).tolist() == [4.5 - 1.5 - 10, 9 + 12.5 - 2.5]
    assert formulas.contrast(full, v, 0.5).tolist() == [0, 3]
    assert formulas.contrast_with_each(full, v, a, both, 1).tolist() == [4 - 7, 8 - 6]
    needs = torch.tensor([0.5, 0.25, 0.25])
    assert formulas.modality_adaptive(full, v, a, both, needs, 2).tolist() == [3 + 3 - 6, 6 + 7.5 - 1.5]
    assert formulas.entropy(torch.tensor([0.0, 0, -math.inf])) == pytest.approx(math.log(2))
    assert formulas.plausible(torch.tensor([0.5, 0.3, 0.06, 0.04]).log(), 0.1).tolist() == [True, True, True, False]
    factors = math.sqrt(formulas.SIGNAL_SHARE), math.sqrt(1 - formulas.SIGNAL_SHARE)
    assert factors == pytest.approx((0.8630, 0.5052), abs=5e-5)


@given(st.lists(st.floats(-10, 10), min_size=4, max_size=4), st.floats(0, 5), st.floats(0, 5))
def test_eq10_is_the_sum_of_eq2_for_each_sense(logits, alpha_v, alpha_a):
    full, no_v, no_a, neither = torch.tensor(logits, dtype=torch.float64)
    by_sense = formulas.contrast(full + no_a, no_v + neither, alpha_v) + formulas.contrast(
        full + no_v, no_a + neither, alpha_a
    )
    torch.testing.assert_close(formulas.trimodal(full, no_v, no_a, neither, alpha_v, alpha_a), by_sense)


@pytest.mark.parametrize("model", WRITERS, indirect=True)
def test_batched_equals_single_and_an_infinite_tau_equals_greedy(model):
    decoders = [
        "greedy",
        "avcd:tau=inf",
        "vcd-star:tau=inf",
        "avcd:tau=0,beta=0",
        "avcd:tau=0,dominant=video",
        "vcd:beta=0",
    ]
    decoders += ["vcd-star:tau=0,beta=0", *["mad", "avcd:tau=0,form=eq11"] * model[0].base.hears]
    together = answers(model, decoders, top=3)
    assert tokens(together, "avcd:tau=inf") == tokens(together, "vcd-star:tau=inf") == tokens(together, "greedy")
    key = CLIPS[1], QUESTIONS[1]
    for decoder in decoders[3:]:
        (alone,) = answers(model, [decoder], CLIPS[1:], QUESTIONS[1:], top=3).values()
        batched = together[decoder, *key]
        assert (alone.tokens, alone.decoding) == (batched.tokens, batched.decoding)
        assert alone.top[0][0][1] == pytest.approx(batched.top[0][0][1], abs=1e-3)
        assert abs(alone.top[0][0][1] - together["greedy", *key].top[0][0][1]) > 1e-3
    passes = together["avcd:tau=0,beta=0", *key].decoding["passes"]
    assert passes == 3 * (4 if model[0].base.hears else 2)


@settings(max_examples=10)
@given(st.sampled_from(["avcd:tau=0,", "vcd:", "vcd-star:tau=0,"]), st.floats(0, 50), st.floats(0.01, 1))
def test_the_chosen_token_is_always_plausible_and_skipped_passes_change_nothing(model, name, alpha, beta):
    decoder = f"{name}alpha={alpha},beta={beta}"
    replies = answers(model, ["greedy", decoder], CLIPS[:1], steps=1, top=1000)
    for question in QUESTIONS:
        full = dict(replies["greedy", CLIPS[0], question].top[0])
        assert full[replies[decoder, CLIPS[0], question].tokens[0]] >= max(full.values()) + math.log(beta) - 1e-5
    assert tokens(answers(model, [decoder], CLIPS[:1], steps=1), decoder) == tokens(replies, decoder)


def test_a_sweep_runs_each_branch_once(model):
    def tokens_run(decoders):
        rows = []
        with model[1].layers[0].register_forward_hook(lambda _, inputs, output: rows.append(output.shape[1])):
            answers(model, decoders, steps=1)
        return sum(rows)

    sweep = [str(decoder) for decoder in Decoder.sweep("avcd:alpha=0.5/1/4,beta=0/0.1,tau=0/0.6")]
    assert len(sweep) == 12 and tokens_run(sweep) == tokens_run(["avcd:beta=0,tau=0"]) > tokens_run(["greedy"])


def test_noise_is_seeded_per_question(model):
    def best(decoder):
        return [reply.top[0][0][1] for reply in answers(model, [decoder], steps=1, top=1).values()]

    assert best("vcd") == best("vcd") and all(a != b for a, b in zip(best("vcd"), best("vcd:seed=1"), strict=True))


@torch.inference_mode()
def test_mad_equals_five_stock_passes_with_the_senses_left_out(model):
    family = model[1]
    senses = family.senses(Clip(CLIPS[0]), INPUTS, None)
    features = {name: sense.encode(sense.read()) for name, sense in senses.items()}

    def logits(kept, question, so_far=()):
        tokens = family.prefix({name: features[name] for name in kept or features}, INPUTS)
        prefix = tokens.embeds if kept else tokens.embeds[tokens.modality == Modality.TEXT]
        text = family.model.get_input_embeddings()(torch.tensor([*family.question_ids(question, INPUTS), *so_far]))
        return family.model(inputs_embeds=torch.cat([prefix, text])[None]).logits[0, -1]

    words = [family.tokenizer.encode(word)[0] for word in ("audio", "video", "both")]
    a, v, b = logits(features, MODALITY_QUESTION.format(QUESTIONS[0]))[words].softmax(0)
    weights = {
        ("video", "audio"): 2 + 5 * b,
        ("video",): 1 - 2.5 * (b - v),
        ("audio",): 1 - 2.5 * (b - a),
        (): -2.5 * (a + v),
    }
    (answer,) = answers(model, ["mad"], CLIPS[:1], QUESTIONS[:1], top=1).values()
    for step, ((token, value),) in enumerate(answer.top):
        mixed = sum(weight * logits(kept, QUESTIONS[0], answer.tokens[:step]) for kept, weight in weights.items())
        assert (token, value) == (int(mixed.argmax()), pytest.approx(float(mixed.max()), abs=1e-3))
    assert answer.decoding == {"steps": 3, "gated": 0, "passes": 13}
    assert Modality.AUDIO not in family.prefix(features, INPUTS).without([Modality.AUDIO]).modality


def test_a_larger_masked_share_moves_the_logits_further(model):
    replies = answers(
        model,
        ["greedy", "avcd:tau=0,share=0,form=eq2-both,alpha=1", "avcd:tau=0,share=1,form=eq2-both,alpha=1"],
        steps=1,
        top=1,
    )
    greedy, few, many = (
        [reply.top[0][0][1] for key, reply in replies.items() if key[0] == d]
        for d in dict.fromkeys(k[0] for k in replies)
    )
    assert math.dist(greedy, few) < math.dist(greedy, many)


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        ("avcd:alpha=2.5", "avcd"),
        ("avcd:beta=0.20, alpha=.5", "avcd:alpha=0.5,beta=0.2"),
        ("avcd:alpha_a=1,alpha=2", "avcd:alpha_a=1,alpha_v=2"),
        ("vcd-star:tau=inf,seed=3", "vcd-star:seed=3,tau=inf"),
    ],
)
def test_a_decoder_has_one_spelling(text, spelling):
    assert str(Decoder.parse(text)) == spelling and Decoder.parse(spelling) == Decoder.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "beam",
        "avcd:gamma=1",
        "avcd:beta=2",
        "avcd:alpha=nan",
        "avcd:tau",
        "avcd:form=eq3",
        "vcd:seed=1.5",
        "mad:gamma=1/2",
    ],
)
def test_a_bad_decoder_is_refused(text):
    with pytest.raises(InputError):
        Decoder.parse(text)


def test_the_suite_compares_every_decoder_with_greedy(model, tmp_path):
    options = [f"--av-model=tiny={model[0].base.source}", "--av-limit=4", "--av-max-new-tokens=2", "--av-frames=2"]
    finished = suite_here(tmp_path, *options, "--av-update", "--av-exact", "--av-artifacts=out", name="decoding")
    assert finished.status == 0, finished.output
    assert [run["decoder"] for run in finished.results["runs"]] == ["greedy", "avcd", "vcd", "vcd-star", "mad"]
    assert (finished.results["work"]["model_loads"], finished.results["work"]["clips_encoded"]) == (1, 4)
    effects = {effect["decoder"]: effect for effect in finished.results["decoder_effects"] if effect["slice"] == "all"}
    assert effects["mad"]["passes_per_answer"] == 9 and sum(effects["avcd"]["dominance"].values()) == pytest.approx(
        1, abs=0.02
    )
    assert "Changes from greedy" in finished.output and Image.open(tmp_path / "out/demo/figure5-decoders.png").width

    one = suite_here(tmp_path, *options, "-k", "mad", "--av-exact", name="decoding")
    assert one.status == 0 and [run["decoder"] for run in one.results["runs"]] == ["greedy", "mad"]


def test_a_model_without_the_access_is_refused_before_any_work(tmp_path):
    text_only = suite_here(tmp_path, "--av-model=worker:absent-program", name="decoding")
    assert text_only.status == 4 and "only returns text" in text_only.output
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "video_llava"}))
    deaf = command_here(tmp_path, "ask", ".", CLIPS[0], "Dog?", "--decoder=mad")
    assert deaf.status == 2 and "cannot hear, which the decoder mad needs" in deaf.output


def test_the_suite_runs_on_qwen_omni_and_videollama2_and_skips_mad_on_a_deaf_model(tmp_path, tmp_path_factory):
    write_qwen25_omni(tmp_path / "omni")
    write_video_llava(tmp_path / "deaf")
    write_json(tmp_path / "one.json", [{"video_id": CLIPS[0].stem, "text": "Dog?", "label": "No"}])
    models = [f"--av-model={model}" for model in ("omni", "deaf", shallow_checkpoint(tmp_path_factory))]
    options = ["--av-data=one.json", f"--av-videos={DEMO_VIDEOS}", "--av-max-new-tokens=1", "--av-frames=2"]
    finished = suite_here(tmp_path, *models, *options, "--av-update", "--av-exact", name="decoding")
    assert finished.status == 0 and len(finished.results["runs"]) == 14, finished.output
    assert "deaf cannot hear, which mad needs" in finished.output and "deaf (cannot hear)" in finished.output


class Worst(Decoder):
    watches_attention = True

    def choose(self, step):
        assert step.passes.attention(step.clean).sum() > 0
        return Choice(lambda: step.cut(-step.logits))


def test_the_engine_runs_a_decoder_that_it_knows_only_by_its_class(model, monkeypatch):
    load = registry.load
    monkeypatch.setattr(registry, "load", lambda group, name: Worst if name == "worst" else load(group, name))
    greedy, worst = answers(model, ["greedy", "worst"], CLIPS[:1], QUESTIONS[:1], steps=1, top=10_000).values()
    assert worst.tokens == [greedy.top[0][-1][0]]
    assert (greedy.decoding, worst.decoding) == ({}, {"steps": 1, "gated": 0, "passes": 1})
