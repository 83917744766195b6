class UserError(Exception):
    """A mistake in the user's files or settings. Commands print it without a traceback."""
