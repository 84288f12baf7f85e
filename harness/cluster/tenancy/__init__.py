"""An attempt's namespace, fresh or named: moving in, applying manifests, and moving out."""
