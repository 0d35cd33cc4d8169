"""Each row that is no caption is asked for a word or a phrase, and scored overall and by question type."""

import pytest

from avconflict import Check

pytestmark = pytest.mark.av_suite(task="qa", default_models=["mini-actc"])


@pytest.mark.av_gate("accuracy", "judge_accuracy", "judge_score")
def test_answers(av_change: Check) -> None:
    """The share that match the reference must not fall, nor the judge's scores where --av-judge is given."""
    assert not av_change.regressed, str(av_change)
