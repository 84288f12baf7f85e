"""The Kind cluster that a run creates, or reuses."""
