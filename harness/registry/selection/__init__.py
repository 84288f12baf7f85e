"""Which of the registry's runs a command means."""
