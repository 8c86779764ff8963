"""The journal: the one durable record of a search."""
