"""The gate where clips are too few for a test: collapses, sets too small to judge, and the detectable drop."""

import random
from collections import Counter

import numpy as np
import pytest
from avhbench_shape import avhbench_like_rows
from calibration import gate_between
from support.made_up import OTHER, dataset, question_rows, run

from avconflict import compare
from avconflict.harness.report.content import Report
from avconflict.harness.results import baselines
from avconflict.harness.results.gate import is_too_small
from avconflict.harness.results.items import Item
from avconflict.harness.results.verdict import Strictness
from avconflict.harness.stats.paired import Paired

OTHERS = dataset(question_rows(12)).questions


def grid(clips, each, task="", labels=("Yes", "No")):
    return [
        {"video_id": f"c{clip}", "task": task, "text": f"q{n}?", "label": labels[(clip + n) % len(labels)]}
        for clip in range(clips)
        for n in range(each)
    ]


def judged(rows, breaks, **strictness):
    """A perfect run, against one that is wrong where `breaks`."""
    data = dataset(rows)
    new = run(data, lambda q: OTHER[q.label] if breaks(q) else q.label)
    return baselines.compare(run(data, lambda q: q.label), new, Strictness(**strictness))


def gate(questions, old_wrong, new_wrong):
    """A side is the ids that it gets wrong."""
    old, new = (
        [Item(**vars(q), answer=OTHER[q.label] if q.id in wrong else q.label) for q in questions]
        for wrong in (old_wrong, new_wrong)
    )
    return gate_between(old, new)


def test_the_gate_counts_the_questions_that_slices_share():
    questions = dataset(avhbench_like_rows(40)).questions
    found = gate(questions, (), ())
    for name in found.sides:
        assert found.overlapping(name) == Counter(other for q in questions if name in q.slices for other in q.slices)


@pytest.mark.parametrize(
    ("rows", "broken", "left", "lost"),
    [(question_rows(8), 8, 0, 40), (question_rows(10), 7, 30, 35), (grid(4, 100), 4, 0, 400)],
    ids=["eight", "ten", "long4"],
)
def test_a_collapse_is_red_and_says_why(rows, broken, left, lost):
    verdict = judged(rows, lambda q: int(q.video.lstrip("c")) < broken)
    headline = verdict.check("all", "accuracy").headline
    assert f"100.0% -> {left:.1f}%" in headline and f"a collapse ({lost} answers' worth lost)" in headline
    assert verdict.status == "failed"
    assert all(change.p <= 0.05 for change in verdict.regressions if "p = " in change.headline)


@pytest.mark.parametrize("each", [1, 5, 40])
@pytest.mark.parametrize("clips", range(1, 9))
def test_losing_everything_is_red_alone_and_as_a_slice(clips, each):
    small = dataset(grid(clips, each, "Small")).questions
    wrong = {question.id for question in small}
    assert gate(small, (), wrong).fails("all", "accuracy")
    among = gate([*small, *OTHERS], (), wrong)
    if each == 1 and clips < 3:
        assert is_too_small(among.sides["Small"][1]) and not among.fails("Small", "accuracy")
    else:
        assert among.fails("Small", "accuracy")


def test_a_nine_clip_task_inside_avhbench_is_red():
    questions = dataset(avhbench_like_rows() + grid(9, 1, "Small")).questions
    small = {question.id for question in questions if question.task == "Small"}
    churn = [q.id for q in random.Random(0).sample(questions, 530) if q.id not in small]
    assert (
        gate(questions, set(churn[::2]), small | set(churn[1::2])).fails("Small", "accuracy").startswith("a collapse")
    )


@pytest.mark.parametrize("clips", [1, 2, 4, 8])
@pytest.mark.parametrize(("kind", "metric"), [("qa", "accuracy"), ("captions", "meteor"), ("captions", "cider")])
def test_scores_collapse_too(kind, metric, clips):
    labels = [f"red{n} dog{n} barks{n} loudly{n}" for n in range(8)]
    data = dataset(grid(max(clips, 1 + (metric == "cider")), 1, labels=labels))
    good, bad = (run(data, answer, kind=kind) for answer in (lambda q: q.label, lambda q: f"nothing {q.video}"))
    assert compare(good, bad).check("all", metric).regressed
    assert not compare(bad, good).regressions


@pytest.mark.parametrize("scale", [0.1, 1, 10])
def test_a_score_is_lost_by_its_share_at_any_scale(scale):
    old = scale * np.array([1, 2, 3, 4, 0.0])
    paired = Paired(old, scale * np.array([0, 0, 0, 1, 0.0]), np.ones(5), np.arange(5))
    assert paired.lost(1) == pytest.approx([1, 1, 1, 0.75, 0])
    assert paired.collapsed(1, 2) and not paired.collapsed(-1, 2)
    assert not Paired(old, 0.9 * old, np.ones(5), np.arange(5)).collapsed(1, 2)


@pytest.mark.parametrize(("lost", "fails"), [(8, False), (9, True)])
def test_thirty_questions_may_lose_a_fifth_and_two(lost, fails):
    questions = dataset(grid(3, 10, labels=["Yes"])).questions
    spread = sorted(questions, key=lambda question: question.text)
    assert bool(gate(questions, (), {q.id for q in spread[:lost]}).fails("all", "accuracy")) is fails


@pytest.mark.parametrize(("clips", "each", "small"), [(5, 40, True), (29, 1, True), (6, 5, False), (30, 1, False)])
def test_a_small_set_is_never_said_to_have_no_regression(clips, each, small):
    verdict = judged(grid(clips, each), lambda q: (q.video, q.text) == ("c0", "q0?"))
    said = str(verdict)
    assert ("too small to judge" in said, "no regression" in said) == (small, not small)
    assert not verdict.regressed
    report = Report([verdict])
    assert report.title == ("Too small to judge" if small else "Passed")


def test_small_slices_are_named_once_unless_they_failed_or_were_not_selected():
    rows = question_rows(60) + grid(2, 1, "Tiny") + grid(9, 1, "Small")
    verdict = judged(rows, lambda q: False)
    assert verdict.remarks == ["Slices too small to judge (under 6 clips or 30 questions): unlabelled; Small; Tiny"]
    assert judged(rows, lambda q: False, selected=[("Tiny", "accuracy")]).status == "too small"
    assert "too small" not in str(judged(rows, lambda q: False, selected=[("all", "accuracy")]))
    assert judged(rows, lambda q: q.task == "Small").remarks[-1].endswith("questions): Tiny")


def test_an_exact_comparison_judges_any_size_and_gives_its_own_reason():
    assert "too small" not in str(judged(grid(2, 5), lambda q: False, exact=True))
    verdict = judged(grid(2, 5), lambda q: (q.video, q.text) == ("c0", "q0?"), exact=True)
    assert "answers changed in an exact comparison" in verdict.check("all", "accuracy").headline


@pytest.mark.parametrize("churn", [0, 0.1])
@pytest.mark.parametrize(("clips", "each"), [(9, 1), (6, 5), (4, 40), (12, 40), (40, 5), (400, 5)])
def test_the_detectable_drop_fails_and_half_of_it_does_not(clips, each, churn):
    questions = [*dataset(grid(clips, each, "Own")).questions, *OTHERS]
    own, numbers = [question.id for question in questions if question.task == "Own"], random.Random(0)

    def after_breaking(count):
        ids, flips = numbers.sample(own, len(own)), round(churn * len(own) / 2)
        return gate(questions, set(ids[:flips]), set(ids[flips : 2 * flips + count]))

    count = round(after_breaking(0).detectable_drop("Own", "accuracy") * len(own))
    assert sum(bool(after_breaking(count).fails("Own", "accuracy")) for _ in range(5)) >= 4
    assert sum(bool(after_breaking(count // 2).fails("Own", "accuracy")) for _ in range(5)) <= 1


def test_no_drop_is_detectable_where_losing_everything_passes():
    assert gate([*dataset(grid(2, 1, "Tiny")).questions, *OTHERS], (), ()).detectable_drop("Tiny", "accuracy") is None
