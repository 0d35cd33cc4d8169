"""Is the model right as often as it was?"""

import pytest

from avconflict import Check

pytestmark = pytest.mark.av_suite(task="yes-no", default_models=["mini", "mini-actc", "mini-tati", "mini-amd"])


@pytest.mark.av_gate("accuracy")
def test_accuracy(av_change: Check) -> None:
    """It must not fall, under conflict or anywhere else. An unparsed answer counts as wrong."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("accuracy_gt_yes", "accuracy_gt_no", "balanced_accuracy")
def test_accuracy_given_truth(av_change: Check) -> None:
    """Nor may it fall on either label, since a gain on one can hide a loss on the other."""
    assert not av_change.regressed, str(av_change)
