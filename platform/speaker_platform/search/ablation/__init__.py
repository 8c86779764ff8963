"""Controlled experiments: a search's best trials, trained again with one setting changed."""
