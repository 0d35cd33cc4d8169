import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support.made_up import item

from avconflict.harness.results.items import Slice
from avconflict.harness.stats.resampling import holm, resample, resample_each, sign_flip_tails
from avconflict.harness.tasks.yes_no.metrics import METRICS, score_change


def score(items, name="part"):
    """Only the slice `all` has the gaps."""
    part = Slice(name, items)
    return {name: estimate for name, metric in METRICS.items() if (estimate := metric.estimate(part))}


def on_own_clips(*groups):
    """Each group is a count, then the arguments of an item."""
    clips = itertools.count()
    return [item(*rest[:2], f"{next(clips):05}", *rest[2:]) for count, *rest in groups for _ in range(count)]


def test_every_metric_by_hand():
    items = on_own_clips(
        (5, "Yes", "Yes"), (1, "Yes", "yes, it is"), (2, "Yes", "No"), (2, "Yes", "A piano"),
        (3, "No", "No"), (1, "No", "Yes"), (1, "No", "Yes."),
    )  # fmt: skip
    hits, false_alarms = stats.norm.ppf([6 / 8, 2 / 5])
    expected = {
        "accuracy": (9 / 15, 15),
        "accuracy_gt_yes": (6 / 10, 10),
        "accuracy_gt_no": (3 / 5, 5),
        "balanced_accuracy": (0.6, 15),
        "instruction_following": (11 / 15, 15),
        "parse_rate": (13 / 15, 15),
        "exact_accuracy": (8 / 11, 11),
        "exact_accuracy_gt_yes": (5 / 7, 7),
        "exact_accuracy_gt_no": (3 / 4, 4),
        "yes_rate": (8 / 13, 13),
        "precision": (6 / 8, 8),
        "recall": (6 / 10, 10),
        "f1": (2 * 0.75 * 0.6 / 1.35, 15),
        "d_prime": (hits - false_alarms, 13),
        "criterion": (-(hits + false_alarms) / 2, 13),
    }
    assert {name: (estimate.value, estimate.n) for name, estimate in score(items).items()} == {
        name: (pytest.approx(value, abs=1e-6), n) for name, (value, n) in expected.items()
    }


def test_undefined_values_are_none():
    scores = score(on_own_clips((4, "No", "No, it is not")))
    undefined = {name for name, estimate in scores.items() if estimate.value is None}
    exact = {"exact_accuracy", "exact_accuracy_gt_yes", "exact_accuracy_gt_no"}
    assert undefined == exact | {
        "accuracy_gt_yes",
        "balanced_accuracy",
        "precision",
        "recall",
        "f1",
        "d_prime",
        "criterion",
    }


def test_the_matched_gap_by_hand():
    items = on_own_clips(
        (9, "Yes", "Yes", "a", "agreement"), (1, "Yes", "Yes", "a", "conflict"),
        (1, "No", "No", "a", "agreement"), (1, "No", "Yes", "a", "agreement"),
        (2, "No", "No", "a", "conflict"), (6, "No", "Yes", "a", "conflict"),
        (5, "No", "Yes", "b", "conflict"), (7, "No", "No", "a", "unlabelled"),
    )  # fmt: skip
    gaps = score(items, "all")
    assert gaps["conflict_gap"].value == pytest.approx(10 / 11 - 3 / 14, abs=1e-6)
    weights = stats.hmean([9, 1]), stats.hmean([2, 8])
    assert gaps["matched_conflict_gap"].value == pytest.approx(
        np.average([0, 1 / 2 - 2 / 8], weights=weights), abs=1e-6
    )
    assert score(items[:9], "all")["conflict_gap"].value is None


@pytest.mark.parametrize(("right", "total"), [(70, 100), (399, 400), (3, 20)])
def test_with_one_question_a_clip_the_interval_is_jeffreys(right, total):
    accuracy = score(on_own_clips((right, "Yes", "Yes"), (total - right, "Yes", "No")))["accuracy"]
    posterior = stats.beta(right + 0.5, total - right + 0.5)
    assert posterior.cdf([accuracy.low, accuracy.high]) == pytest.approx([0.025, 0.975], abs=0.008)


def test_repeating_a_clips_question_does_not_narrow_the_interval():
    items = on_own_clips((60, "Yes", "Yes"), (40, "Yes", "No"))
    once, five_times = score(items)["accuracy"], score(items * 5)["accuracy"]
    assert (five_times.low, five_times.high) == pytest.approx((once.low, once.high), abs=1e-3)


def test_one_flipped_answer_is_no_evidence_of_a_change():
    before = on_own_clips((50, "Yes", "Yes"), (50, "No", "No"))
    after = on_own_clips((1, "Yes", "No"), (49, "Yes", "Yes"), (50, "No", "No"))
    for change in score_change(
        Slice("all", before), Slice("all", after), ["accuracy", "d_prime", "criterion"]
    ).values():
        assert change.low < 0 < change.high
    low, high = METRICS["accuracy"].pair(Slice("all", before), Slice("all", after)).interval()
    assert low < -0.01 < 0 < high


ANSWERS = st.sampled_from(["Yes", "No", "yes.", "Hm"])


@given(st.lists(st.builds(item, st.sampled_from(["Yes", "No"]), ANSWERS, st.sampled_from("abcde")), min_size=1))
def test_an_interval_holds_its_value_and_is_never_empty(items):
    for estimate in score(items).values():
        assert estimate.value is None or (
            estimate.low <= estimate.value <= estimate.high and estimate.low < estimate.high
        )


@given(st.lists(st.integers(-6, 6), max_size=10))
def test_sign_flips_equal_an_enumeration(differences):
    sums = np.array([np.dot(signs, differences) for signs in itertools.product((-1, 1), repeat=len(differences))])
    expected = (sums <= sum(differences)).mean(), (sums >= sum(differences)).mean()
    assert sign_flip_tails(np.array(differences, dtype=np.int64)) == pytest.approx(expected, abs=1e-12)


def test_sign_flips_of_single_answers_are_mcnemars_exact_test():
    fell, _ = sign_flip_tails(np.array([-1] * 1130 + [1] * 950 + [0] * 3000))
    assert fell == pytest.approx(stats.binomtest(950, 2080, alternative="less").pvalue, rel=1e-6)


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.6])


def test_tens_of_thousands_of_clips_resample_with_the_variance_of_their_sum():
    per_clip = np.random.default_rng(0).integers(0, [2, 600], (30_000, 2)).astype(float)
    totals = resample(per_clip)
    assert totals.mean(0) == pytest.approx(per_clip.sum(0), rel=1e-3)
    assert np.cov(totals.T) == pytest.approx(per_clip.T @ per_clip, rel=0.1)


def test_many_clips_get_a_gamma_weight_for_each_of_numpys_distinct_rows():
    per_clip = np.random.default_rng(0).integers(-3, 4, (5000, 3)) / 2
    rows, repeats = np.unique(per_clip, axis=0, return_counts=True)
    blocks = enumerate(np.split(repeats, [256]))
    weights = np.vstack([np.random.default_rng([0, n]).standard_gamma(k[:, None], (len(k), 4000)) for n, k in blocks])
    assert np.allclose(resample(per_clip), weights.T @ rows)


ANSWERS = st.tuples(st.sampled_from(["Yes", "No"]), st.sampled_from(["Yes", "no.", "?"]), *[st.sampled_from("abc")] * 2)


@settings(max_examples=10)
@given(st.lists(ANSWERS, min_size=1, max_size=12))
def test_a_slice_that_was_cut_from_a_wider_one_scores_as_it_does_alone(answers):
    items = [replace(item(*own), p_yes=place / 12) for place, own in enumerate(answers)]
    for name, part in Slice("all", items).split(lambda question: [question.task]).items():
        found = {key: estimate for key, metric in METRICS.items() if (estimate := metric.estimate(part))}
        assert found == score([own for own in items if own.task == name])


@pytest.mark.parametrize("clips", [1, 256, 700, 5000])
def test_columns_resampled_one_by_one_get_the_same_weights(clips):
    columns = np.random.default_rng(0).choice([0, 0, 0, 1, -2.5], (2, clips))
    assert np.allclose(resample_each(*columns), resample(columns.T).T)
