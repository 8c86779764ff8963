"""The stored model format, and predictions from audio."""
