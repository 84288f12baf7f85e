"""Everything that people and CI read, derived from the events."""
