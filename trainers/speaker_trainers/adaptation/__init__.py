"""Fitting a registered model to a few labelled speakers, without the corpus that it learned from."""
