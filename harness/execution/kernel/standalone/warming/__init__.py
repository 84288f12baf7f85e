"""Imports libraries in a launcher, so that its forks cannot tell from having imported them themselves."""
