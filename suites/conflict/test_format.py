"""Does the model still answer with a bare Yes or No?"""

import pytest

from avconflict.harness.results.verdict import Change


@pytest.mark.av_gate("instruction_following")
def test_instruction_following(av_change: Change) -> None:
    """The share of answers that are exactly Yes or No."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("exact_accuracy")
def test_exact_match(av_change: Change) -> None:
    """The paper's score: accuracy among exact answers."""
    assert not av_change.regressed, str(av_change)
