"""Does the model still answer with a bare Yes or No?"""

import pytest

from avconflict import Check

pytestmark = pytest.mark.av_suite(task="yes-no", default_models=["mini", "mini-actc", "mini-tati", "mini-amd"])


@pytest.mark.av_gate("instruction_following")
def test_instruction_following(av_change: Check) -> None:
    """The share of answers that are exactly Yes or No must not fall."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("exact_accuracy")
def test_exact_match(av_change: Check) -> None:
    """Nor may the paper's score: accuracy among those exact answers."""
    assert not av_change.regressed, str(av_change)
