"""Each decoder against its own baseline. The summary compares each with greedy decoding."""

import pytest

from avconflict.harness.results.verdict import Change

pytestmark = pytest.mark.av_decoders


@pytest.mark.av_gate("accuracy")
def test_accuracy(av_change: Change) -> None:
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("yes_rate", "instruction_following")
def test_side_effects(av_change: Change) -> None:
    """Contrast can move the bias, or promote a token that is no answer at all."""
    assert not av_change.regressed, str(av_change)
