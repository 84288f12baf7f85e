"""The parts of a package layer: the base, the installer, its index and the cache."""
