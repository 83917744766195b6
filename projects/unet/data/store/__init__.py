"""Decodes each file once, into a cache that training reads."""
