from .counting import RegionCounter, regions
from .drawing import overlay, palette, to_display
from .files import predict_files
from .framing import Framing, test_size
from .predictor import Predictor
from .segmenter import Segmenter
from .tiling import BlendingTiler, ExactTiler, join_bands

__all__ = [
    "BlendingTiler",
    "ExactTiler",
    "Framing",
    "Predictor",
    "RegionCounter",
    "Segmenter",
    "join_bands",
    "overlay",
    "palette",
    "predict_files",
    "regions",
    "test_size",
    "to_display",
]
