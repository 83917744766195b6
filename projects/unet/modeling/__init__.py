"""The network: backbone, head and losses. fast/ has faster forms of the same network."""

from .backbone import UnetBackbone, build_unet_backbone, build_unet_fpn_backbone
from .deeplab import AnySizeDeepLabV3PlusHead
from .head import UnetSemSegHead
from .losses import SegmentationLoss
