"""Augmentation: drawn for each sample on the host, applied to whole batches on the device."""

from .draws import Draws
from .layout import Layout, plan_layout, resize
from .pipeline import BatchAugment, as_batch
from .placement import Placement, place
from .recipe import Recipe
from .sizes import test_size

__all__ = [
    "BatchAugment",
    "Draws",
    "Layout",
    "Placement",
    "Recipe",
    "as_batch",
    "place",
    "plan_layout",
    "resize",
    "test_size",
]
