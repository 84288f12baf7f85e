"""From notebooks.yaml and the flags to a frozen plan."""
