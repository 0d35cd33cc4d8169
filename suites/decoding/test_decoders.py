"""The Yes/No questions, or else the multiple-choice ones, under each decoder. The summary compares each with greedy."""

import pytest

from avconflict import Check
from avconflict.harness.tasks.choice.metrics import LETTER_RATES

pytestmark = [
    pytest.mark.av_suite(task=["yes-no", "choice"], default_models=["mini-actc"]),
    pytest.mark.av_decoders("greedy", "avcd", "vcd", "vcd-star", "mad"),
]


@pytest.mark.av_gate("accuracy")
def test_accuracy(av_change: Check) -> None:
    """It must not fall."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("yes_rate", "instruction_following", *LETTER_RATES)
def test_side_effects(av_change: Check) -> None:
    """Contrast must not move the bias further, or promote more tokens that are no answer at all."""
    assert not av_change.regressed, str(av_change)
