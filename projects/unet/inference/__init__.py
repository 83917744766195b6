from .counting import RegionCounter, regions
from .drawing import overlay, palette, to_display
from .framing import Framing, test_size
from .segmenter import Segmenter
from .tiling import BlendingTiler, ExactTiler, join_bands

__all__ = [
    "BlendingTiler",
    "ExactTiler",
    "Framing",
    "RegionCounter",
    "Segmenter",
    "join_bands",
    "overlay",
    "palette",
    "regions",
    "test_size",
    "to_display",
]
