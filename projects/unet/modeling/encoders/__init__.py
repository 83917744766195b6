"""Encoders that take the place of the UNet's own contracting path."""
