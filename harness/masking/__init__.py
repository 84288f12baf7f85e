"""Keeps secrets out of everything that a run shows or stores."""
