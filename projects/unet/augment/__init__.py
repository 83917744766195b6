"""Augmentation: drawn for each sample on the host, applied to whole batches on the device."""

from .recipe import Recipe
