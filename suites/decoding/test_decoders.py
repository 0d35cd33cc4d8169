"""The Yes/No questions under each decoder, against its own baseline. The summary compares each with greedy."""

import pytest

from avconflict import Check

pytestmark = [
    pytest.mark.av_suite(task="yes-no", default_models=["mini-actc"]),
    pytest.mark.av_decoders("greedy", "avcd", "vcd", "vcd-star", "mad"),
]


@pytest.mark.av_gate("accuracy")
def test_accuracy(av_change: Check) -> None:
    """It must not fall."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("yes_rate", "instruction_following")
def test_side_effects(av_change: Check) -> None:
    """Contrast must not move the bias further, or promote more tokens that are no answer at all."""
    assert not av_change.regressed, str(av_change)
