"""Choosing, starting, measuring and ending a kernel, from its attempt's process."""
