"""Targets, losses and metrics."""
