"""From a data set, this machine and a time budget to a config."""
