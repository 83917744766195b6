"""Which images train and which are scored: the hold-out, copies and leaks."""
