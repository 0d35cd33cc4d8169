"""What happens when part of the model is changed."""

import pytest

from avconflict.harness.mechanism.analysis import Drift


@pytest.mark.av_probe("heads")
def test_heads(av_drifts: list[Drift]) -> None:
    """Each calibrated head's effect is within its baseline's interval."""
    assert not av_drifts, "\n".join(map(str, av_drifts))


@pytest.mark.av_probe("patching")
def test_patching(av_drifts: list[Drift]) -> None:
    """The difference between twins travels by the same layers and heads."""
    assert not av_drifts, "\n".join(map(str, av_drifts))


@pytest.mark.av_probe("interventions")
def test_interventions(av_drifts: list[Drift]) -> None:
    """Steering and damping the prior do what they did."""
    assert not av_drifts, "\n".join(map(str, av_drifts))
