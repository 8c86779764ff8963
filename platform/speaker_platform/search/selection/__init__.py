"""From finished trials to a tested, registered model."""
