"""The network: backbone, head and losses. fast/ has its tuned forms."""

from .backbone import UnetBackbone, build_unet_backbone, build_unet_fpn_backbone
from .deeplab import AnySizeDeepLabV3PlusHead
from .head import UnetSemSegHead
from .losses import SegmentationLoss

__all__ = [
    "AnySizeDeepLabV3PlusHead",
    "SegmentationLoss",
    "UnetBackbone",
    "UnetSemSegHead",
    "build_unet_backbone",
    "build_unet_fpn_backbone",
]
