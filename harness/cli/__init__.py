"""Flags in, messages and exit statuses out."""
