"""Scoring captions and open questions, whose answers are more than Yes or No."""
