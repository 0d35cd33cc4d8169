"""Each caption row is asked as it is worded, and scored against its references, overall and by condition."""

import pytest

from avconflict import Check

pytestmark = pytest.mark.av_suite(task="captions", default_models=["mini", "mini-actc", "mini-tati", "mini-amd"])


@pytest.mark.av_gate("cider", "meteor", "judge_score")
def test_quality(av_change: Check) -> None:
    """None may fall. The judge's score is gated where --av-judge is given."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("common_opening")
def test_prior_dominance(av_change: Check) -> None:
    """The share of captions that open with one phrase must not rise, as it does when a model writes from its prior."""
    assert not av_change.regressed, str(av_change)
