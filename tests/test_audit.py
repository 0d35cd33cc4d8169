from collections import Counter
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from audit_calibration import null_trial
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.made_up import dataset, question_rows

from avconflict.harness.data.questions import Question
from avconflict.harness.mechanism import samples
from avconflict.harness.mechanism.analysis import Analysis
from avconflict.harness.mechanism.audit import HeadEffect, Sample, q_values
from avconflict.harness.mechanism.figures import lens_figure
from avconflict.harness.mechanism.lens import add_lens, settles_at
from avconflict.harness.mechanism.patching import add_patching
from avconflict.harness.results.baselines import compare
from avconflict.harness.results.display import NUMBER
from avconflict.harness.results.files import read_results
from avconflict.harness.results.task import Task
from avconflict.harness.results.verdict import Strictness
from avconflict.harness.stats.estimates import UNDEFINED, Estimate, mean_score
from avconflict.harness.stats.resampling import benjamini_hochberg
from avconflict.harness.tasks.yes_no.decoder_effects import in_words


def effect(labels, on_yes, on_no, at_random=0, conditions=("conflict",)):
    """Ablation pushes toward Yes by these amounts, given each truth. All gaps start just on the side of Yes."""
    rows = enumerate(zip(labels, cycle(conditions)))
    sample = Sample([Question(str(n), str(n), "", "", label, condition) for n, (label, condition) in rows])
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
        (1, 0, "inconclusive"),
        (-4, -0.8, "inconclusive"),  # it leans, but most of the harm to Yes is not made up on No
        (-1.7, 0.24 + np.tile([0, 1.5, 0, -1.5], 25), "inconclusive"),  # harms both, though not clearly No
        (0, 0, "none"),
    ],
)
def test_labels(on_yes, on_no, label):
    head = effect(["Yes", "No"] * 50, on_yes, on_no)
    assert head.label(q_values([head], 392)[0]) == label


@pytest.mark.parametrize("yes", [1, 2, 8])
def test_on_a_nearly_all_no_sample_a_push_toward_no_is_bias(yes):
    head = effect(["Yes"] * yes + ["No"] * (100 - yes), -1, -1)
    assert head.fixes(head.ablated).mean() == pytest.approx((100 - 2 * yes) / 100)
    assert (head.paper_label, head.label(q_values([head], 392)[0])) == ("hallucination", "bias only")


def test_one_label_cannot_tell_a_lean_from_skill():
    assert effect(["No"] * 100, 1, 1).label(0) == "inconclusive"


def test_a_lean_that_is_not_shown_is_not_called_bias():
    swings = np.tile([8, 8, -8, -8], 25)
    assert effect(["Yes", "No"] * 50, 0.5 + swings, 0.5 + swings).label(0) == "inconclusive"


@pytest.mark.parametrize(
    ("other", "harm_there", "label"),
    [
        ("conflict", 1, "conflict resolution"),
        ("conflict", 0, "helpful"),
        ("conflict", -0.2, "helpful"),
        ("unlabelled", 1, "helpful"),
    ],
)
def test_conflict_resolution_must_be_shown_on_conflicting_clips(other, harm_there, label):
    harm = np.tile([2, 2, harm_there, harm_there], 50)
    head = effect(["Yes", "No"] * 100, -harm, harm, conditions=["agreement", "agreement", other, other])
    assert head.label(q_values([head], 392)[0]) == label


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


def drifts(old, new, strictness):
    return compare(old, new, strictness).regressions


def lens_of(*texts, like=None):
    """Of one question, whose top tokens these are."""
    blank = Analysis(model="m", dataset="d", kind="lens", provenance=like.provenance if like else {})
    curves = dict.fromkeys(["gap", "p_answer", "p_yes", "p_no"], [1.0] * len(texts))
    lens = {"top": [texts.index(text) for text in texts], "top_text": texts, "reading": "Yes", **curves}
    add_lens(blank, {Question("1", "1", "", "", "Yes", "conflict"): lens})
    return blank


@pytest.mark.parametrize(
    ("texts", "by_word", "by_token"),
    [
        ([" I", " Yes", " Yes", "Yes"], 1, 3),
        ([" yes", "YES", "Yes,", "Yes"], 0, 3),
        ([" Yes", " No", " Yes", "Yes"], 2, 3),
        ([" not", " Now", "No", "No"], 2, 2),
        ([".", " ", "\n", "\n"], 2, 2),
    ],
)
def test_the_snap_layer_compares_words_beside_tokens(texts, by_word, by_token):
    item = lens_of(*texts).items["1"]
    assert (item["snap_layer"], item["token_snap_layer"]) == (by_word, by_token)


def test_the_lens_gate_follows_words():
    old = lens_of(" I", " Yes", " Yes", "Yes")
    assert not drifts(old, lens_of(" I", "Yes", "Yes", "Yes"), Strictness())
    drift = drifts(old, lens_of(" I", " No", " Yes", "Yes"), Strictness())[0]
    assert str(drift) == "all: snap_layer 1.000 -> 2.000"


def test_a_lens_stored_by_token_is_gated_and_shown_by_token():
    (old,) = read_results(Path(__file__).parent / "data/stored/1/lens.json")
    same, earlier = (lens_of(*[" I"] * 21, *[" Yes"] * n, *["Yes"] * (9 - n), like=old) for n in (8, 2))
    assert not drifts(old, same, Strictness(exact=True)) and not drifts(same, old, Strictness(exact=True))
    assert str(drifts(old, earlier, Strictness())[0]) == "all: token_snap_layer 29.000 [29.000, 29.000] -> 23.000"
    (table,) = old.task.tables([old, same])
    assert [list(map(str, row[1:3])) for row in table.rows] == [["-", "29.0 ± 0.0"], ["21.0 ± 0.0", "29.0 ± 0.0"]]
    panels = lens_figure([old, same]).axes[2:]
    assert [[round(bar.get_center()[0]) for bar in axes.patches] for axes in panels] == [[21], [29, 29]]
    legend = lens_figure([same, same.model_copy(update={"perturb": "swap"})]).axes[0].get_legend_handles_labels()[1]
    assert legend == [same.model, f"{same.model} (swap)"]


def test_a_sample_is_balanced_and_spread_over_clips_even_when_the_data_is_skewed():
    rows = [row | {"label": "No"} if row["text"] == "Dog seen?" else row for row in question_rows(120)]
    sample = samples.balanced_sample(dataset(rows).questions, 100)
    assert Counter(question.label for question in sample) == {"Yes": 50, "No": 50}
    assert len({question.video for question in sample}) == 100


def test_a_sample_is_in_the_order_of_its_probes_when_one_clips_name_begins_anothers():
    rows = [
        {"video_id": video, "text": f"Thing {number}?", "label": ("Yes", "No")[number % 2]}
        for video in ("talk", "talk:5")
        for number in range(10)
    ]
    sample = samples.balanced_sample(dataset(rows).questions, 20)
    assert len(sample) == 20 and sample == [question for own in samples.by_clip(sample).values() for question in own]


def test_interventions_are_fitted_and_scored_on_different_pictures():
    questions = dataset(question_rows(20)).questions
    pictures = {question.video: str(int(question.video) // 2) for question in questions}
    fitted, scored = ({pictures[q.video] for q in half} for half in samples.split_by_picture(questions, pictures))
    assert len(fitted) == len(scored) == 5 and not fitted & scored


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ((1, 1, 0), "accuracy and d' rose; no clear change in criterion"),
        ((0, 0.4, -1), "criterion fell; no clear change in accuracy and d'"),
        ((-1, None, None), "accuracy fell; d' and criterion not measurable"),
        ((0, 0.5, -0.5), "no clear change"),
    ],
)
def test_an_interventions_verdict(values, words):
    changes = [UNDEFINED if value is None else Estimate(value, value - 0.5, value + 0.5, 100) for value in values]
    assert in_words(dict(zip(["accuracy", "d_prime", "criterion"], changes, strict=True))) == words


def test_a_stored_verdict_is_worded_anew_and_the_control_shows_its_intervals():
    fall = {
        "accuracy_change": Estimate(-0.28, -0.43, -0.12, 50),
        "d_prime_change": Estimate(-1.64, -3.79, 0.59, 50),
        "criterion_change": Estimate(1.7, 1.14, 3.25, 50),
    }
    metrics = {"steer -1": fall, "steer -1 (random)": dict.fromkeys(fall, Estimate(0, -0.1, 0.1, 50))}
    facts = {name: {"verdict": "only the criterion moved"} for name in metrics}
    about = {"model": "m", "dataset": "d", "provenance": {"probe": {"layers": "1-2"}}}
    trials = Analysis(kind="interventions", metrics=metrics, facts=facts, **about)
    (table,) = trials.task.tables([trials])
    assert [list(map(str, row[::2])) for row in table.rows] == [
        ["steer -1", "-1.64 [-3.79, +0.59]", "accuracy fell; criterion rose; no clear change in d'"],
        ["steer -1 (random)", "+0.00 [-0.10, +0.10]", "no clear change"],
    ]


def test_one_clip_gives_a_value_with_no_interval_which_drifts_by_its_tolerance():
    def patched(gap):
        analysis = Analysis.model_construct(kind="patching", metrics={}, notes=[])
        pair = {"conflicting": [gap, gap + 1], "agreeing": [0, 0], "patched": {"audio 0": [gap / 2, gap / 2 + 0.5]}}
        add_patching(analysis, [([Question(text, "a", "", text, "Yes", "conflict") for text in "xy"], pair)])
        return analysis

    old = patched(2)
    assert old.metrics["twins"]["logit_gap"] == Estimate(2.5, None, None, 2) and "no interval" in old.notes[0]
    assert str(NUMBER.interval(old.metrics["audio 0"]["recovered"])) == "0.50"
    checks = [
        Task.parse("patching")._check(old, patched(gap), "twins", "logit_gap", Strictness()) for gap in (2, 2.4, 2.6)
    ]
    assert [check.regressed for check in checks] == [False, False, True]
    assert mean_score(np.array([1.0, 4]), np.array([0, 0]), None) == Estimate(2.5, None, None, 2)


@pytest.mark.parametrize(("control_low", "is_said"), [(0.05, True), (-0.05, False)])
def test_a_gain_that_a_random_direction_gives_too_is_said_to_be_so(control_low, is_said):
    lows = {"steer 1": 0.05, "steer 1 (random)": control_low}
    metrics = {name: {"accuracy_change": Estimate(0.1, low, 0.2, 50)} for name, low in lows.items()}
    trials = Analysis(model="m", dataset="set", kind="interventions", provenance={}, metrics=metrics)
    (said,) = trials.task.remarks_on(trials)
    assert said.startswith("accuracy rises under steer 1") and ("also rises under steer 1 (random)" in said) == is_said
