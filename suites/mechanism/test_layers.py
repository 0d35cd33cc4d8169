"""What happens from layer to layer. A value drifts if it leaves its baseline's interval by over its tolerance."""

import pytest

from avconflict import Check

pytestmark = pytest.mark.av_suite(default_models=["mini", "mini-actc", "mini-tati", "mini-amd"])


@pytest.mark.av_probe("lens")
def test_lens(av_drifts: list[Check]) -> None:
    """The layer at which the model commits to its word has not moved by over half a layer."""
    assert not av_drifts, "\n".join(map(str, av_drifts))


@pytest.mark.av_probe("survival")
def test_survival(av_drifts: list[Check]) -> None:
    """Sound and picture states are as alike as they were, within 0.05 in each layer."""
    assert not av_drifts, "\n".join(map(str, av_drifts))
