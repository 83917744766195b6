"""Augmentation: drawn for each sample on the host, applied to whole batches on the device."""

from .draws import Draws
from .layout import Layout, plan_layout
from .pipeline import BatchAugment, as_transferable
from .placement import Placement, place
from .recipe import Recipe
from .sizes import letterbox_geometry

__all__ = [
    "BatchAugment",
    "Draws",
    "Layout",
    "Placement",
    "Recipe",
    "as_transferable",
    "letterbox_geometry",
    "place",
    "plan_layout",
]
