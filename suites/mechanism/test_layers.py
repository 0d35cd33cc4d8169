"""What happens from layer to layer. Each test runs per model and data set."""

import pytest

from avconflict.harness.mechanism.analysis import Drift


@pytest.mark.av_probe("lens")
def test_lens(av_drifts: list[Drift]) -> None:
    """The layer at which the model commits to its answer's word is within its baseline's interval or tolerance."""
    assert not av_drifts, "\n".join(map(str, av_drifts))


@pytest.mark.av_probe("survival")
def test_survival(av_drifts: list[Drift]) -> None:
    """Sound and picture states are as alike as they were."""
    assert not av_drifts, "\n".join(map(str, av_drifts))
