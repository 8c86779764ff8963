"""From a manifest to the feature cache."""
