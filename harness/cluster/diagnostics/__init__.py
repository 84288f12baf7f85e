"""What happened in a namespace, and the likely cause of a failure."""
