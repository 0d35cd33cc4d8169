"""Answers that a user already has, matched to questions by content and never by position."""

from avconflict.harness.predictions.replies import match_predictions

__all__ = ["match_predictions"]
