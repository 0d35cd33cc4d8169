"""Is the model right as often as it was, and has its liking for a letter moved?"""

import pytest

from avconflict import Check
from avconflict.harness.tasks.choice.metrics import LETTER_RATES

pytestmark = pytest.mark.av_suite(task="choice", default_models=["mini-actc"])


@pytest.mark.av_gate("accuracy")
def test_accuracy(av_change: Check) -> None:
    """It must not fall on any slice. An unparsed answer counts as wrong."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("parse_rate")
def test_parsed(av_change: Check) -> None:
    """The share of answers that choose one option must not fall."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate(*LETTER_RATES)
def test_letter_bias(av_change: Check) -> None:
    """No letter's share may move either way: bias can move at flat accuracy. A real improvement passes."""
    assert not av_change.regressed, str(av_change)
