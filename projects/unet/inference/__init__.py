from ..augment import test_size
from .counting import RegionCounter
from .drawing import overlay, palette, to_display
from .export import export_onnx
from .files import predict_files
from .framing import Framing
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
    "export_onnx",
    "join_bands",
    "overlay",
    "palette",
    "predict_files",
    "test_size",
    "to_display",
]
