"""Corpora as users have them, to one validated and split table of clips."""
