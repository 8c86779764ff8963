"""A synthetic corpus in TIMIT's layout, for trying the platform with no download."""

from speaker_platform.corpora.demo.layout import ensure_demo, generate_demo, is_synthetic

__all__ = ["ensure_demo", "generate_demo", "is_synthetic"]
