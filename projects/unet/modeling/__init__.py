from .backbone import UnetBackbone, build_unet_backbone, build_unet_fpn_backbone
from .confusion import confusion_matrix, mean_iou
from .deeplab import AnySizeDeepLabV3PlusHead
from .head import UnetSemSegHead
from .inference_network import InferenceNetwork, fold_batch_norm
from .losses import SegmentationLoss
from .segmentor import dense_logits, encoder_parameters, initialize_from_data

__all__ = [
    "AnySizeDeepLabV3PlusHead",
    "InferenceNetwork",
    "SegmentationLoss",
    "UnetBackbone",
    "UnetSemSegHead",
    "build_unet_backbone",
    "build_unet_fpn_backbone",
    "confusion_matrix",
    "dense_logits",
    "encoder_parameters",
    "fold_batch_norm",
    "initialize_from_data",
    "mean_iou",
]
