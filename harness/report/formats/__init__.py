"""The files that programs and CI services read."""
