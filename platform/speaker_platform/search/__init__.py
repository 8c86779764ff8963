"""Trials on device workers, scheduled by Ray Tune and Optuna, and the choice of a winner."""
