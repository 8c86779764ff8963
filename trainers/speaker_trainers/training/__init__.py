"""Batches, the training loop, graph capture and checkpoints."""
