"""Finding a cluster and submitting to it."""
