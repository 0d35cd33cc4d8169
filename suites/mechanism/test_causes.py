"""What happens when part of the model is changed. A value drifts if it leaves its baseline's interval."""

import pytest

from avconflict import Check

pytestmark = pytest.mark.av_suite(default_models=["mini-actc"])


@pytest.mark.av_probe("heads")
def test_heads(av_drifts: list[Check]) -> None:
    """Ablating each calibrated head does what it did, within a point of error and 0.05 in logits."""
    assert not av_drifts, "\n".join(map(str, av_drifts))


@pytest.mark.av_probe("patching")
def test_patching(av_drifts: list[Check]) -> None:
    """The difference between twins travels by the same layers and heads."""
    assert not av_drifts, "\n".join(map(str, av_drifts))


@pytest.mark.av_probe("interventions")
def test_interventions(av_drifts: list[Check]) -> None:
    """Steering and damping the prior change accuracy, d' and the criterion as they did."""
    assert not av_drifts, "\n".join(map(str, av_drifts))
