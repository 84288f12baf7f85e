"""The keys of notebooks.yaml, and how their values are read."""
