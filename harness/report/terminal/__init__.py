"""What a run prints while it goes, and when it ends."""
