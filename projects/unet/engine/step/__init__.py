"""One optimisation step: eager, compiled or replayed."""
