"""Lists of clips that users bring: their own tables, and the manifests of NeMo, SpeechBrain, lhotse and others."""
