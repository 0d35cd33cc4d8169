from collections import Counter

import numpy as np
import pytest
from audit_calibration import null_trial
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.made_up import dataset, question_rows

from avconflict.harness.mechanism import samples
from avconflict.harness.mechanism.audit import HeadEffect, Sample, q_values
from avconflict.harness.mechanism.causal import verdict
from avconflict.harness.mechanism.lens import settles_at
from avconflict.harness.metrics import Estimate
from avconflict.harness.questions import Question
from avconflict.harness.resampling import benjamini_hochberg


def effect(labels, on_yes, on_no, at_random=0):
    """Ablation pushes toward Yes by these amounts, given each truth. All gaps start just on the side of Yes."""
    sample = Sample([Question(str(n), str(n), "", "", label, "conflict") for n, label in enumerate(labels)])
    noise = np.random.default_rng(0).normal(0, 0.05, (2, len(labels)))

    def readings(pushes):
        return [(0.2 + push, "Yes" if 0.2 + push > 0 else "No") for push in pushes]

    pushes = np.where(sample.signs > 0, on_yes, on_no) + noise[0]
    return HeadEffect(sample, readings(noise[0] * 0), readings(pushes), readings(at_random * sample.signs + noise[1]))


@pytest.mark.parametrize(
    ("on_yes", "on_no", "label"),
    [
        (1, -1, "hallucination"),
        (-1, 0.5, "conflict resolution"),
        (1, 1, "bias only"),
        (-1, -0.4, "bias only"),
        (1, 0, "bias only"),
        (0, 0, "none"),
    ],
)
def test_labels(on_yes, on_no, label):
    head = effect(["Yes", "No"] * 50, on_yes, on_no)
    assert head.label(q_values([head], 392)[0]) == label


@pytest.mark.parametrize("yes", [0, 8])
def test_on_a_nearly_all_no_sample_a_push_toward_no_is_bias(yes):
    head = effect(["Yes"] * yes + ["No"] * (100 - yes), -1, -1)
    assert head.fixes(head.ablated).mean() == pytest.approx((100 - 2 * yes) / 100)
    assert (head.paper_label, head.label(q_values([head], 392)[0])) == ("hallucination", "bias only")


def test_a_head_that_does_less_than_a_random_ablation_is_not_named():
    head = effect(["Yes", "No"] * 50, -0.1, 0.1, at_random=-0.5)
    assert head.label(q_values([head], 1)[0]) == "none"


def test_the_calibrated_audit_holds_its_false_alarm_rate_and_the_papers_rule_does_not():
    calibrated, paper = np.sum([null_trial(seed, heads=20) for seed in range(200)], axis=0)
    assert calibrated <= 16 and paper > 150


def test_heads_left_out_by_the_screen_still_count_as_tests():
    head = effect(["Yes", "No"] * 6, 1, -1)
    assert q_values([head], 392) == pytest.approx([392 * q_values([head], 1)[0]])


@given(st.lists(st.floats(0, 1), min_size=1))
def test_q_values_equal_scipys(p_values):
    assert benjamini_hochberg(p_values) == pytest.approx(stats.false_discovery_control(p_values))


@pytest.mark.parametrize(("tops", "layer"), [("aaaa", 0), ("abbb", 1), ("babb", 2), ("aaab", 3)])
def test_the_snap_layer_is_the_first_that_never_changes_again(tops, layer):
    assert settles_at(tops) == layer


def test_a_sample_is_balanced_and_spread_over_clips_even_when_the_data_is_skewed():
    rows = [row | {"label": "No"} if row["text"] == "Dog seen?" else row for row in question_rows(120)]
    sample = samples.balanced_sample(dataset(rows).questions, 100)
    assert Counter(question.label for question in sample) == {"Yes": 50, "No": 50}
    assert len({question.video for question in sample}) == 100


def test_interventions_are_fitted_and_scored_on_different_pictures():
    questions = dataset(question_rows(20)).questions
    pictures = {question.video: str(int(question.video) // 2) for question in questions}
    fitted, scored = ({pictures[q.video] for q in half} for half in samples.split_by_picture(questions, pictures))
    assert len(fitted) == len(scored) == 5 and not fitted & scored


@pytest.mark.parametrize(
    ("d_prime", "criterion", "words"),
    [(1, 1, "d' rose"), (-1, 0, "d' fell"), (0, -1, "only the criterion moved"), (0, 0, "no clear effect")],
)
def test_an_interventions_verdict(d_prime, criterion, words):
    assert verdict(*(Estimate(value, value - 0.5, value + 0.5, 100) for value in (d_prime, criterion))) == words
