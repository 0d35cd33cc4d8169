import pytest

pytestmark = pytest.mark.av_suite(task="two-options", default_models=["mini-actc"])


@pytest.mark.av_slices("all", "conflict")
@pytest.mark.av_gate("accuracy", "a_rate")
def test_options(av_change):
    assert not av_change.regressed, str(av_change)
