"""A registered model in use: its inputs, its predictions, and audits of unlabelled speech."""
