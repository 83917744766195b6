from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from detectron2.projects.deeplab import DeepLabV3PlusHead


@SEM_SEG_HEADS_REGISTRY.register()
class AnySizeDeepLabV3PlusHead(DeepLabV3PlusHead):
    """The stock head with global pooling. Trained on crops, it would only take their multiples."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return super().from_config(cfg, input_shape) | {"train_size": None}
