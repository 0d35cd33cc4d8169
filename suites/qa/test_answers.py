"""Each test runs per model, data set, decoder and question type."""

import pytest

from avconflict.harness.results.verdict import Change


@pytest.mark.av_kind("qa")
@pytest.mark.av_gate("accuracy", "judge_accuracy", "judge_score")
def test_answers(av_change: Change) -> None:
    """By normalised match, and by the judge where --av-judge is given."""
    assert not av_change.regressed, str(av_change)
