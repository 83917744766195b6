"""Several processes: starting them, agreeing, and stopping."""
