"""The scores of captions and open questions, and the gate on them."""

import csv
import math
import random
from collections import Counter
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.made_up import dataset, run

from avconflict import compare
from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.data.questions import Question
from avconflict.harness.results.task import task_named
from avconflict.harness.stats.paired import Paired
from avconflict.harness.tasks.open_answers.caption_scores import caption_scores, tokens
from avconflict.harness.tasks.open_answers.qa import matches

WORDS = ["dog", "barks", "rain", "falls", "a", "the", "car", "passes", "loudly", "man"]
SENTENCES = st.lists(st.sampled_from(WORDS), min_size=1, max_size=9).map(" ".join)


def captions(labels, videos=None, limit=None):
    videos = videos or range(len(labels))
    rows = [
        {"video_id": f"{video:03}", "task": "AV Captioning", "text": "Describe.", "label": label}
        for video, label in zip(videos, labels, strict=True)
    ]
    return dataset(rows, limit)


def cider_d(answer, references, corpus):
    """From Vedantam et al. (2015), section 8. Each text is a list of words."""

    def grams(words, n):
        return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))

    total = 0
    for n in range(1, 5):
        seen = Counter(gram for own in corpus for gram in {gram for text in own for gram in grams(text, n)})
        for reference in references:
            mine, theirs = (
                {gram: count * math.log(len(corpus) / max(1, seen[gram])) for gram, count in grams(text, n).items()}
                for text in (answer, reference)
            )
            overlap = sum(min(weight, theirs.get(gram, 0)) * theirs.get(gram, 0) for gram, weight in mine.items())
            if overlap:
                penalty = math.exp(-((len(answer) - len(reference)) ** 2) / 72)
                total += penalty * overlap / (math.hypot(*mine.values()) * math.hypot(*theirs.values()))
    return 10 * total / 4 / len(references)


@given(st.lists(st.tuples(st.integers(0, 4), SENTENCES, SENTENCES), min_size=1, max_size=8))
def test_cider_follows_its_paper_with_pooled_references(rows):
    data = captions([label for _, label, _ in rows], [video for video, _, _ in rows])
    asked = task_named("captions").slices(data)["all"]
    answers = {question.id: answer for question, (_, _, answer) in zip(asked, rows, strict=False)}
    assert len(asked) == len({video for video, _, _ in rows})
    pooled = {q.video: [own.label.split() for own in data.questions if own.video == q.video] for q in data.questions}
    scores = caption_scores(data.questions, answers)
    for question in asked:
        expected = cider_d(answers[question.id].split(), pooled[question.video], list(pooled.values()))
        assert scores[question.id]["cider"] == pytest.approx(expected, abs=1e-9)


def test_meteor_by_hand():
    data = captions(["The dog barks at a car.", "Rain falls."])
    answers = {data.questions[0].id: "Dogs barking, and a car", data.questions[1].id: ""}
    # Four words match, two of them by their stems, in two chunks.
    precision, recall = 4 / 5, 4 / 6
    expected = precision * recall / (0.9 * precision + 0.1 * recall) * (1 - 0.5 * (2 / 4) ** 3)
    assert [own["meteor"] for own in caption_scores(data.questions, answers).values()] == [pytest.approx(expected), 0]


def test_tokens_are_the_treebanks_without_punctuation():
    text = 'A man\N{RIGHT SINGLE QUOTATION MARK}s "well-fed" dog barks. It doesn\'t stop!'
    assert " ".join(tokens(text)) == "a man 's well-fed dog barks it does n't stop"


def test_avhbench_captions_score_as_a_naive_count_does(public_data):
    data = load_dataset(str(public_data / "avhbench" / "QA.json"))
    with (public_data / "predictions" / "align_ft.csv").open() as file:
        said = {r["video_id"]: r["prediction"] for r in csv.DictReader(file) if r["task"] == "AV Captioning"}
    scored = run(data, lambda question: said.get(question.video), kind="captions")
    openings = Counter(tuple(text.lower().replace(",", " ").split()[:4]) for text in said.values())
    assert scored.metrics["all"]["common_opening"].n == 1106
    assert scored.metrics["all"]["common_opening"].value == pytest.approx(max(openings.values()) / 1106, abs=1e-6)
    # From COCO's own scorer, with its Java tokenizer.
    assert scored.metrics["all"]["cider"].value == pytest.approx(0.3154237, abs=1e-6)
    corpus = [[list(tokens(item.label))] for item in scored.items.values()]
    for item in list(scored.items.values())[::200]:
        expected = cider_d(list(tokens(item.answer)), [list(tokens(item.label))], corpus)
        assert item.scores["cider"] == pytest.approx(expected, abs=1e-6)


def test_a_sample_gets_the_scores_of_the_whole_file():
    labels = [" ".join(random.Random(n).choices(WORDS, k=6)) for n in range(20)]
    whole, sample = (run(captions(labels, limit=n), lambda q: q.label[4:], kind="captions") for n in (None, 3))
    assert len(sample.items) == 3 and sample.is_narrowed and not whole.is_narrowed
    assert all(item.scores == whole.items[key].scores for key, item in sample.items.items())


@pytest.mark.parametrize(
    ("answer", "label", "expected"),
    [
        ("The Acoustic guitar.", "acoustic_guitar", True),
        ("2", "two", True),
        ("**More than 10**", "more than ten", True),
        ("Yes, it is.", "Yes", True),
        ("A", "a", True),
        ("False.", "No", True),
        ("The", "a", False),
        ("one or two", "two", False),
        ("piano", "No", False),
        ("guitar", "acoustic_guitar", False),
        ("1.5", "1 5", False),
        ("-1", "1", False),
        ("", "?", False),
    ],
)
def test_normalised_match(answer, label, expected):
    assert matches(answer, Question("id", "v", "", "?", label, "unlabelled")) is expected


def test_the_test_on_scores_agrees_with_scipys_permutations():
    numbers = np.random.default_rng(0)
    for shift in (0, -0.3, -0.6):
        old, new = numbers.random(14), numbers.random(14) + shift
        expected = stats.permutation_test(
            (new - old,), np.sum, permutation_type="samples", alternative="less", n_resamples=2**14
        )
        assert Paired(old, new, np.ones(14), np.arange(14)).p_fell == pytest.approx(expected.pvalue, rel=0.05)


def test_the_gate_on_scores_holds_its_level_and_catches_a_drop():
    numbers = np.random.default_rng(0)

    def alarms(factor):
        pairs = (numbers.exponential([[1], [factor]], (2, 200)) for _ in range(400))
        return fmean(Paired(old, new, np.ones(200), np.arange(200)).p_fell <= 0.05 for old, new in pairs)

    assert alarms(1) < 0.08 and alarms(0.7) > 0.9


def test_captions_from_a_prior_fail_and_better_ones_pass():
    data = captions([" ".join(random.Random(n).choices(WORDS, k=8)) for n in range(40)])
    fair = run(data, lambda question: question.label[:24], kind="captions")
    good = run(data, lambda question: question.label, kind="captions")
    prior = run(data, lambda q: q.label[:24] if q.video < "010" else "A person is playing music", kind="captions")
    assert prior.metrics["all"]["common_opening"].value == 0.75
    assert {change.metric for change in compare(fair, prior).regressions} == {
        "cider",
        "meteor",
        "common_opening",
    }
    assert not compare(fair, good).regressions
    assert not compare(prior, fair).regressions


@pytest.mark.parametrize(("moved", "fails"), [(range(59, 75), True), (range(30), False)])
def test_a_second_opening_that_overtakes_the_first_is_judged_by_the_captions_that_moved(moved, fails):
    """Thirty open one way and 29 another. The second leads once it gains captions, or the first loses them."""
    data = captions(["A dog barks."] * 100)

    def old(question):
        number = int(question.video)
        return "One two three four" if number < 30 else "Five six seven eight" if number < 59 else question.video

    def new(question):
        taken = "Five six seven eight" if fails else f"Other {question.video}"
        return taken if int(question.video) in moved else old(question)

    comparison = compare(*(run(data, side, kind="captions") for side in (old, new)))
    change = comparison.check("all", "common_opening")
    assert (change.regressed, change.flipped) == (fails, len(moved))
    assert -1 <= change.low <= change.high <= 1
