from .config import add_unet_config
from .engine import UnetTrainer, load_config
from .inference import Predictor
from .loading import UnetDatasetMapper
from .modeling import UnetBackbone, UnetSemSegHead, build_unet_backbone

__all__ = [
    "Predictor",
    "UnetBackbone",
    "UnetDatasetMapper",
    "UnetSemSegHead",
    "UnetTrainer",
    "add_unet_config",
    "build_unet_backbone",
    "load_config",
]
