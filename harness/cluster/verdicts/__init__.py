"""What the cluster says of an attempt: whether its objects ended well, and whether its pods can run."""
