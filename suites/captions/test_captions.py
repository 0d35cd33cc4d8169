"""Each test runs per model, data set, decoder and condition."""

import pytest

from avconflict.harness.results.verdict import Change

pytestmark = pytest.mark.av_kind("captions")


@pytest.mark.av_gate("cider", "meteor", "judge_score")
def test_quality(av_change: Change) -> None:
    """Against the reference captions. The judge's score is gated where --av-judge is given."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("common_opening")
def test_prior_dominance(av_change: Change) -> None:
    """A model that writes from its prior opens more and more captions with one phrase."""
    assert not av_change.regressed, str(av_change)
