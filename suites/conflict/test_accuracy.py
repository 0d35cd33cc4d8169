"""Is the model right as often as it was? Each test runs per model, data set, decoder and slice."""

import pytest

from avconflict.harness.results.verdict import Change


@pytest.mark.av_gate("accuracy")
def test_accuracy(av_change: Change) -> None:
    """Overall, per task, and on agreeing against conflicting clips. An unparsed answer counts as wrong."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("accuracy_gt_yes", "accuracy_gt_no", "balanced_accuracy")
def test_accuracy_given_truth(av_change: Change) -> None:
    """A gain on one label can hide a loss on the other."""
    assert not av_change.regressed, str(av_change)
