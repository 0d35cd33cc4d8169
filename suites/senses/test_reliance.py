"""A model relies on a sense if its score falls when another clip's takes its place."""

import pytest

from avconflict import Check, Result
from avconflict.harness.data.senses import Sense
from avconflict.harness.tasks.senses.diagnosis import diagnose

pytestmark = pytest.mark.av_suite(task="senses", default_models=["mini-actc"])


def test_listens(av_run: Result) -> None:
    """On questions about sound, its score must rest on the sound. This needs no baseline."""
    _must_use("sound", av_run)


def test_looks(av_run: Result) -> None:
    """On questions about sight, its score must rest on the picture. This needs no baseline."""
    _must_use("picture", av_run)


@pytest.mark.av_gate("sound_reliance", "picture_reliance")
def test_reliance(av_change: Check) -> None:
    """Neither may fall from the baseline's, even at equal accuracy."""
    assert not av_change.regressed, str(av_change)


@pytest.mark.av_gate("claimed_in_silence", "seen_in_the_dark")
def test_claims(av_change: Check) -> None:
    """It must not claim more sounds in silence, or more things in the dark, than it did."""
    assert not av_change.regressed, str(av_change)


def _must_use(sense: Sense, result: Result) -> None:
    diagnosis = diagnose(result, sense)
    if not diagnosis.is_conclusive:
        pytest.skip(diagnosis.text)
    if not diagnosis.uses_it:
        pytest.fail(f"{result.label} {diagnosis.text}", pytrace=False)
