"""p_yes from each kind of model, and the metrics that rest on it."""

import json
import math
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu, norm
from support.made_up import dataset, question_rows, run, write_json
from support.running import replicas_here
from support.stand_in_server import StandIn, serving

import avconflict
from avconflict.harness.model.confidence import answer_position
from avconflict.harness.model.jobs import Answer
from avconflict.harness.results.items import Item, Slice
from avconflict.harness.tasks.yes_no.metrics import METRICS
from avconflict.models.external.completion import Completion


def estimate(metric, pairs, per_clip=1):
    items = [
        Item(str(n), str(n // per_clip), "", "?", "Yes" if is_yes else "No", "unlabelled", "No", p_yes=p_yes)
        for n, (is_yes, p_yes) in enumerate(pairs)
    ]
    return METRICS[metric].estimate(Slice("all", items))


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0.1, 0.5, 1]) | st.floats(0, 1)), max_size=40))
def test_auroc_equals_scipys(pairs):
    pairs = [(True, 0.5), (False, 0.5), *pairs]
    yes, no = ([p for is_yes, p in pairs if is_yes == side] for side in (True, False))
    area = estimate("auroc", pairs, per_clip=3)
    assert area.value == pytest.approx(mannwhitneyu(yes, no).statistic / len(yes) / len(no), abs=1e-6)
    assert 0 <= area.low <= area.value <= area.high <= 1 and area.low < area.high


def test_the_interval_of_auroc_covers_the_truth_when_a_clips_answers_go_together():
    random, truth = np.random.default_rng(0), norm.cdf(1 / math.sqrt(2))

    def covers():
        is_yes = random.random(60).repeat(3) < 0.5
        scores = is_yes + 0.8 * random.normal(size=60).repeat(3) + 0.6 * random.normal(size=180)
        area = estimate("auroc", zip(is_yes, norm.cdf(scores), strict=True), per_clip=3)
        return area.low <= truth <= area.high

    assert 0.91 <= np.mean([covers() for _ in range(300)]) <= 0.99


def test_a_threshold_is_never_scored_on_the_clips_that_chose_it():
    """On noise, the best threshold for these very answers would be right on about 60%."""
    random = np.random.default_rng(0)
    trials = (zip(np.arange(40) % 2, random.random(40), strict=True) for _ in range(100))
    assert np.mean([estimate("accuracy_at_threshold", pairs).value for pairs in trials]) < 0.52
    assert estimate("accuracy_at_threshold", [(n % 2, 0.01 + 0.01 * (n % 2)) for n in range(20)]).value == 1


def test_calibration_error_by_hand():
    # Four answers at 0.95 of which half are Yes, and six at 0.15 of which none is.
    pairs = [(True, 0.95), (False, 0.95)] * 2 + [(False, 0.15)] * 6
    assert estimate("calibration_error", pairs).value == pytest.approx(0.4 * 0.45 + 0.6 * 0.15)


def test_the_interval_of_a_calibrated_models_error_reaches_zero_and_a_skewed_ones_does_not():
    random = np.random.default_rng(0)
    p_yes = random.random(600)
    is_yes = random.random(600) < p_yes
    calibrated, skewed = (estimate("calibration_error", zip(is_yes, p, strict=True)) for p in (p_yes, p_yes / 2))
    assert calibrated.low == 0 and 0.1 < skewed.low < 0.25 < skewed.high


def test_a_slice_has_no_auroc_unless_every_answer_has_a_probability():
    assert estimate("auroc", [(True, 0.9), (False, 0.1), (False, None)]) is None


@pytest.mark.parametrize(
    ("tokens", "place"),
    [
        (["Yes"], 0),
        (["**", "No", "**", ",", " no", " dog"], 1),
        (["Answer", ":", " Yes"], 2),
        (["<think>", "No", " rush", "</think>", "\n", "Yes"], 5),
        (["No", " rush", "</think>", "No"], 3),
        ([" ", "Perhaps", " yes"], 1),
        (['{"', "no", '":', " true", ",", ' "', "answer", '":', ' "', "Yes", '"}'], 9),
    ],
)
def test_the_probability_is_taken_at_the_word_that_is_read(tokens, place):
    assert answer_position(lambda length: "".join(tokens[:length]), tokens) == place


def test_an_endpoints_spellings_are_added_up():
    listed = [{"token": t, "logprob": math.log(p)} for t, p in {"Yes": 0.5, " yes": 0.1, "No": 0.2, "Not": 0.2}.items()]
    content = [{"token": "**", "logprob": 0, "top_logprobs": []}, listed[0] | {"top_logprobs": listed}]
    choice = {"message": {"content": "**Yes"}, "logprobs": {"content": content}}
    assert Completion.model_validate({"choices": [choice]}).answer().p_yes == pytest.approx(0.75)
    assert Completion.model_validate({"choices": [choice | {"logprobs": None}]}).answer().p_yes is None


class WithLogProbabilities(StandIn):
    def reply(self, headers, body):
        status, reply = super().reply(headers, body)
        if body.get("logprobs") and status == 200:
            listed = [{"token": "Yes", "logprob": math.log(0.6)}, {"token": "No", "logprob": math.log(0.2)}]
            reply["choices"][0]["logprobs"] = {"content": [listed[0] | {"top_logprobs": listed}]}
        return status, reply


class RefusingThem(StandIn):
    def reply(self, headers, body):
        return (400, {"error": {"message": "no logprobs"}}) if "logprobs" in body else super().reply(headers, body)


@pytest.mark.parametrize(("server", "p_yes"), [(WithLogProbabilities, 0.75), (RefusingThem, None), (StandIn, None)])
def test_an_endpoint_answers_whether_or_not_it_gives_log_probabilities(server, p_yes):
    with serving(server()) as running, replicas_here():
        items = avconflict.evaluate(f"openai:omni@{running.url}", limit=1).items.values()
    assert items and all((item.reading, item.p_yes) == ("Yes", pytest.approx(p_yes)) for item in items)


WORKER = """
import json, sys
print('@avconflict {"protocol": 1, "hears": true}', flush=True)
for request in map(json.loads, sys.stdin):
    answers = [{"text": "No", "p_yes": 0.25}] * len(request["questions"])
    print("@avconflict", json.dumps({"id": request["id"], "answers": answers}), flush=True)
"""


def test_a_worker_gives_its_own_and_the_store_keeps_it(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    for _ in range(2):
        result = avconflict.evaluate(
            f"worker:{sys.executable} {tmp_path}/worker.py", limit=1, cache=tmp_path, revision="1"
        )
        assert {item.p_yes for item in result.items.values()} == {0.25}


def test_predictions_give_theirs_and_only_results_keep_it(tmp_path):
    data = write_json(tmp_path / "set.json", rows := question_rows(10))
    said = [row | {"prediction": "No", "p_yes": "0,4" if row["label"] == "Yes" else 0.1} for row in rows]
    result = avconflict.evaluate(f"predictions:{write_json(tmp_path / 'said.json', said)}", data)
    assert (result.flat()["all/auroc"], set(result.to_pandas().p_yes)) == (1, {0.4, 0.1})
    result.save(tmp_path / "saved.json")
    item = next(iter(json.loads((tmp_path / "saved.json").read_text())["items"].values()))
    assert item["reading"] == "No" and item["is_right"] == (item["label"] == "No")
    assert avconflict.load(tmp_path / "saved.json")[0].items == result.items
    result.write(tmp_path / "baseline.json")
    assert not any(word in (tmp_path / "baseline.json").read_text() for word in ("p_yes", "auroc", "is_right"))
    with pytest.raises(avconflict.InputError, match="A baseline holds none"):
        avconflict.compare(*avconflict.load(tmp_path / "baseline.json"), result, metrics="auroc")
    with pytest.raises(avconflict.InputError, match=r"said.json, row 1: `p_yes` must be a probability"):
        avconflict.evaluate(f"predictions:{write_json(tmp_path / 'said.json', [said[0] | {'p_yes': 40}])}", data)


def test_a_fall_in_auroc_can_be_gated_where_no_answer_changes():
    data, random = dataset(question_rows(60)), np.random.default_rng(0)

    def ranked(skill):
        return run(data, lambda q: Answer("No", p_yes=norm.cdf(skill * (q.label == "Yes") + random.normal()) / 2))

    good, bad = ranked(2), ranked(0.5)
    (check,) = (own for own in avconflict.compare(good, bad, metrics="auroc").regressions if own.slice == "all")
    assert (check.old, check.new) == pytest.approx((good.flat()["all/auroc"], bad.flat()["all/auroc"]), abs=1e-6)
    assert not avconflict.compare(good, ranked(2), metrics="auroc").regressed


def test_a_difference_between_results_stays_within_what_the_metric_allows():
    data = dataset(question_rows(4))
    right = run(data, lambda q: Answer("No", p_yes=0.4 * (q.label == "Yes")))
    wrong = run(data, lambda q: Answer("No", p_yes=0.4 * ((q.label == "No") != (q.video == "00000"))))
    assert METRICS["auroc"].pair(wrong.slices["all"], right.slices["all"]).interval()[1] > 1
    assert (right.minus(wrong, "auroc").high, wrong.minus(right, "auroc").low) == (1, -1)
