"""The Kubernetes cluster that a run shares."""
