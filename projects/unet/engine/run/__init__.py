"""A run's life in its folder: starting, saving, resuming and logging."""
