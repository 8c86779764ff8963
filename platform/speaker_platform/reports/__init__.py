"""Scores and tables computed from a search's record."""
