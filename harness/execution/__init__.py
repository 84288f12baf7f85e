"""Running one attempt of a notebook, and finding it a place to run."""
