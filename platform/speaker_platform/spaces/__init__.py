"""Search spaces: the trial config in YAML, with distributions and branches."""
