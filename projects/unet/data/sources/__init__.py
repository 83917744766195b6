"""From a data set's name to its listing: which image has which labels, in which split."""
