"""Decoding, resampling and preprocessing."""
