"""A cluster on AWS."""
