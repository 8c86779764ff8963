"""A registered model in use: what to listen to, predictions, and audits of unlabelled speech."""
