import pytest
import torch
from support.running import run_job
from support.suite import DEMO_VIDEOS

from avconflict.harness.compute.fill import Failure
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.harness.model.decoders import Decoder
from avconflict.models import runner
from avconflict.models.engine import Query, generate
from avconflict.models.loading import load_family

CLIPS = sorted(DEMO_VIDEOS.iterdir())[:3]
QUESTIONS = ["Is the dog visible in the video?", "Rain?", "Describe what you see and hear in a single sentence."]


@pytest.fixture(scope="module")
def family(tiny_mini):
    return load_family(find_checkpoint(str(tiny_mini)).base, "float32", ["cpu"])


@pytest.fixture(scope="module")
def stock(tiny_mini):
    return load_family(find_checkpoint(str(tiny_mini)).base, "float32", ["cpu"], stock_kernels=True)


def prefix_of(family, path, inputs=Inputs()):  # noqa: B008
    senses = family.senses(Clip(path, mute=inputs.mute, blank=inputs.blank), inputs, None)
    return family.prefix({name: sense.encode(sense.read()) for name, sense in senses.items()}, inputs)


def stock_generate(family, path, question, limit, **options):
    ids = torch.tensor(family.question_ids(question, Inputs()))
    embeds = torch.cat([prefix_of(family, path).embeds, family.model.get_input_embeddings()(ids)])[None]
    return family.model.generate(
        inputs_embeds=embeds,
        attention_mask=torch.ones(embeds.shape[:2], dtype=torch.long),
        max_new_tokens=limit,
        do_sample=False,
        eos_token_id=list(family.end_tokens),
        output_scores=True,
        return_dict_in_generate=True,
        **options,
    )


@pytest.mark.parametrize("penalty", [1.0, 1.5])
def test_packed_batch_equals_stock_generate_one_question_at_a_time(family, stock, penalty):
    decoder = Decoder.parse(f"greedy:repetition_penalty={penalty}")
    asked = [(path, question, 3 + 4 * n) for n, path in enumerate(CLIPS) for question in QUESTIONS[n:]]
    clips = [
        (
            prefix_of(family, path),
            [Query(family.question_ids(q, Inputs()), n, decoder) for p, q, n in asked if p == path],
        )
        for path in CLIPS
    ]
    answers = generate(family, clips, top=5)

    for answer, (path, question, limit) in zip(answers, asked, strict=True):
        expected = stock_generate(stock, path, question, limit, repetition_penalty=penalty)
        assert answer.tokens == expected.sequences[0].tolist()
        for best, scores in zip(answer.top, expected.scores, strict=True):
            assert [logit for _, logit in best] == pytest.approx(scores[0].topk(5).values.tolist(), abs=1e-4)
    assert len({tuple(answer.tokens[:3]) for answer in answers}) > 2


def test_an_end_token_stops_one_answer_and_the_limit_flags_another(family, monkeypatch):
    clips = [(prefix_of(family, CLIPS[0]), [Query(family.question_ids(q, Inputs()), 6) for q in QUESTIONS[:2]])]
    first, second = generate(family, clips)
    stop = next(token for token in first.tokens if token not in second.tokens)
    monkeypatch.setattr(family, "end_tokens", (stop,))

    stopped, unchanged = generate(family, clips)
    assert stopped.tokens == first.tokens[: first.tokens.index(stop) + 1]
    assert stopped.text == family.tokenizer.decode(stopped.tokens[:-1], skip_special_tokens=True)
    assert (stopped.truncated, unchanged.truncated, unchanged.tokens) == (False, True, second.tokens)


@pytest.mark.parametrize("inputs", [Inputs(mute=True), Inputs(blank=True), Inputs(frames=4), Inputs("Be brief.")])
def test_each_input_setting_reaches_the_logits(family, inputs):
    def best(inputs):
        query = Query(family.question_ids(QUESTIONS[0], inputs), 1)
        return generate(family, [(prefix_of(family, CLIPS[0], inputs), [query])], top=1)[0].top[0][0][1]

    assert abs(best(inputs) - best(Inputs())) > 1e-3


def test_tokens_are_counted_per_modality(family):
    ids = family.question_ids(QUESTIONS[0], Inputs())
    prefix = prefix_of(family, CLIPS[0], Inputs(frames=5))
    (answer,) = generate(family, [(prefix, [Query(ids, 1)])])
    assert answer.input_tokens == {"video": 5, "audio": 16, "text": len(prefix) - 21 + len(ids)}


def test_non_finite_logits_fail_that_clip_alone(family):
    sound, broken = prefix_of(family, CLIPS[0]), prefix_of(family, CLIPS[1])
    broken.embeds[-1] = torch.nan
    queries = [Query(family.question_ids(QUESTIONS[0], Inputs()), 4)]
    failed, answered = generate(family, [(broken, queries), (sound, queries)])
    assert "not finite" in failed.cause
    assert answered.tokens == generate(family, [(sound, queries)])[0].tokens


def answers_to(family, tiny_mini, paths):
    return run_job(family, find_checkpoint(str(tiny_mini)), paths, steps=3)


@pytest.mark.parametrize("room", [0, 1])
def test_out_of_memory_halves_the_batch_and_then_says_what_to_change(family, tiny_mini, monkeypatch, room):
    expected = answers_to(family, tiny_mini, CLIPS)

    def cramped(family, clips, top):
        if len(clips) > room:
            raise torch.OutOfMemoryError
        return generate(family, clips, top)

    monkeypatch.setattr(runner, "generate", cramped)
    replies = answers_to(family, tiny_mini, CLIPS)
    assert replies == (expected if room else [Failure(runner.OUT_OF_MEMORY)] * len(CLIPS))


def test_twins_have_their_picture_encoded_once(family, tiny_mini):
    pictures = {path: Clip(path).picture_key for path in DEMO_VIDEOS.iterdir()}
    twins = [path for path, key in pictures.items() if key == pictures[CLIPS[0]]]
    calls = []
    with family.vision.register_forward_hook(lambda *_: calls.append(1)):
        replies = answers_to(family, tiny_mini, twins)
    assert (len(replies), len(calls)) == (2, 1)


@pytest.mark.parametrize("decoder", ["greedy", "mad"])
def test_a_guessed_first_token_spares_a_step_and_changes_no_logit(family, decoder):
    prefix, asked = prefix_of(family, CLIPS[0]), [family.question_ids(q, Inputs()) for q in QUESTIONS]

    def answers(guesses):
        steps = []
        queries = [Query(ids, 3, Decoder.parse(decoder), lambda _, ids=ids: ids[1:], guesses=guesses) for ids in asked]
        with family.layers[0].register_forward_hook(lambda *_: steps.append(1)):
            return generate(family, [(prefix, queries)], top=3), len(steps)

    plain, steps = answers(())
    for guesses, spared in [({answer.tokens[0] for answer in plain}, 1), ([plain[0].tokens[0], 0], None)]:
        guessed, fewer = answers(sorted(guesses))
        assert spared in (None, steps - fewer)
        for mine, theirs in zip(guessed, plain, strict=True):
            torch.testing.assert_close(torch.tensor(mine.top), torch.tensor(theirs.top), atol=1e-4, rtol=0)


def test_p_yes_is_the_share_of_yes_in_stock_probabilities_of_the_first_word(family, stock):
    words = [family.tokenizer.decode([token]).strip().lower() for token in range(len(family.tokenizer))]
    clips = [(prefix_of(family, path), [Query(family.question_ids(QUESTIONS[0], Inputs()), 1)]) for path in CLIPS]
    for path, answer in zip(CLIPS, generate(family, clips), strict=True):
        chances = stock_generate(stock, path, QUESTIONS[0], 1).scores[0][0].double().softmax(-1).tolist()
        yes, no = (sum(p for p, own in zip(chances, words, strict=False) if own == word) for word in ("yes", "no"))
        assert answer.p_yes == pytest.approx(yes / (yes + no), abs=1e-4)
