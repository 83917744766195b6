"""From the values that masks hold to classes, or to a question for the user."""
