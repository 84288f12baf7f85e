"""Requests to a Kubernetes API server."""
