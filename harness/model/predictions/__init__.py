"""Answers that a user already has, matched to questions by content and never by position."""

from .replies import match_predictions

__all__ = ["match_predictions"]
