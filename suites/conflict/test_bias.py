"""Has the model's prior moved?"""

import pytest

from avconflict import Check

pytestmark = pytest.mark.av_suite(task="yes-no", default_models=["mini", "mini-actc", "mini-tati", "mini-amd"])


@pytest.mark.av_gate("yes_rate")
def test_yes_bias(av_change: Check) -> None:
    """The share of Yes must not move either way: bias can move at flat accuracy. A real improvement passes."""
    assert not av_change.regressed, str(av_change)
