from .config import add_unet_config
from .modeling import UnetBackbone, UnetSemSegHead, build_unet_backbone

__all__ = ["UnetBackbone", "UnetSemSegHead", "add_unet_config", "build_unet_backbone"]
