"""Has the model's prior moved?"""

import pytest

from avconflict.harness.results.verdict import Change


@pytest.mark.av_gate("yes_rate")
def test_yes_bias(av_change: Change) -> None:
    """Fails in either direction, since bias can move while accuracy stays flat. A real improvement passes."""
    assert not av_change.regressed, str(av_change)
