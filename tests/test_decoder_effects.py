from dataclasses import replace

import pytest
from scipy import stats
from support.made_up import OTHER, dataset, question_rows, run

from avconflict.harness.tasks.yes_no.decoder_effects import decoder_effects, effects_table, widest


def test_a_decoders_effect_by_hand():
    data = dataset(question_rows(20))
    greedy = run(data, lambda q: OTHER[q.label] if q.text == "Car heard?" else q.label)
    other = run(data, lambda q: OTHER[q.label] if q.text == "Dog seen?" and q.video < "00005" else q.label)
    tally = {"steps": 2, "gated": 1, "passes": 5, "dominance": {"language": 0.75, "video": 0.25}}
    items = {key: replace(item, decoding=tally) for key, item in other.items.items()}
    effect, *_ = decoder_effects([greedy, other.model_copy(update={"decoder": "avcd"}).with_items(items)])

    assert (effect.slice, effect.fixed, effect.broken, effect.changes["accuracy"].value) == ("all", 20, 5, 0.15)
    assert (effect.gated_share, effect.passes_per_answer, effect.dominance) == (0.5, 5, tally["dominance"])
    before, after = stats.norm.ppf([0.99, 0.4]), stats.norm.ppf([0.9, 0.01])
    assert effect.changes["d_prime"].value == pytest.approx((after - before) @ [1, -1], abs=1e-5)
    # By clips: 15 go from 4 right answers of 5 to 5, and 5 stay at 4. Each side's prior is half a hit and half a miss.
    gaining, steady, *halves = stats.gamma([[15], [5], *[[0.5]] * 4]).rvs((6, 100_000), random_state=0)
    clips = gaining + steady
    old = (4 * clips + halves[0]) / (5 * clips + halves[0] + halves[1])
    new = (4 * clips + gaining + halves[2]) / (5 * clips + halves[2] + halves[3])
    accuracy = effect.changes["accuracy"]
    assert [accuracy.low, accuracy.high] == pytest.approx(stats.quantile(new - old, [0.025, 0.975]), abs=0.003)


def test_greedy_with_a_penalty_is_compared_with_plain_greedy():
    data = dataset(question_rows(20))
    greedy = run(data, lambda q: OTHER[q.label] if q.text == "Car heard?" else q.label)
    penalized = run(data, lambda q: q.label).model_copy(update={"decoder": "greedy:repetition_penalty=1.2"})
    (effect,) = widest(effects := decoder_effects([greedy, penalized]))
    assert (effect.decoder, effect.fixed, effect.broken) == ("greedy:repetition_penalty=1.2", 20, 0)
    assert (effect.passes_per_token, str(effects_table(effects).rows[0][-1])) == (1, "-")
