"""Everything around training: corpora, the feature cache, the search, its records and the command line."""
