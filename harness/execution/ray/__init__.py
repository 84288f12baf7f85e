"""The only home of Ray. It runs in a process of its own, so the driver keeps its signals and variables."""
