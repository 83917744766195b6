from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError
from .blocks import ConvUnit
from .losses import SegmentationLoss, loss_dtype


@SEM_SEG_HEADS_REGISTRY.register()
class UnetSemSegHead(nn.Module):
    """One convolution on the finest of `in_features`, and the loss."""

    @configurable
    def __init__(
        self,
        input_shape: dict[str, ShapeSpec],
        *,
        num_classes: int,
        in_features: Sequence[str] = ("p0",),
        kernel_size: int = 1,
        ignore_value: int = 255,
        loss: SegmentationLoss | None = None,
        loss_weight: float = 1.0,
        aux_features: Sequence[str] = (),
        aux_weight: float = 0.4,
        scale_factor: float = 1.0,
    ) -> None:
        super().__init__()
        self.loss = loss or SegmentationLoss()
        if not in_features or not {*in_features, *aux_features} <= set(input_shape):
            raise UserError(
                f"The head asks for the features {[*in_features, *aux_features]} (IN_FEATURES and "
                f"AUX_FEATURES), but the backbone gives {list(input_shape)}."
            )
        if num_classes < 2:
            raise UserError(
                f"MODEL.SEM_SEG_HEAD.NUM_CLASSES is {num_classes}. It counts the background too, "
                "so it is at least 2. A run's config.yaml holds the count found in the data."
            )
        if kernel_size not in (1, 3):
            raise UserError(f"MODEL.SEM_SEG_HEAD.KERNEL_SIZE is {kernel_size}; choose 1 or 3.")
        if self.loss.class_weights is not None and len(self.loss.class_weights) != num_classes:
            raise UserError(f"MODEL.SEM_SEG_HEAD.CLASS_WEIGHTS needs {num_classes} entries.")
        self.num_classes, self.ignore_value = num_classes, ignore_value
        self.loss_weight, self.aux_weight = loss_weight, aux_weight
        self.scale_factor = scale_factor  # The backbone's, which `upsample` undoes
        self.strides = {name: shape.stride for name, shape in input_shape.items()}
        self.in_feature = min(in_features, key=self.strides.__getitem__)
        self.common_stride = self.strides[self.in_feature]
        self.predictor = ConvUnit([input_shape[self.in_feature].channels], num_classes, kernel_size)
        self.aux = nn.ModuleDict(
            {name: ConvUnit([input_shape[name].channels], num_classes, 1) for name in aux_features}
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        keys = cfg.MODEL.SEM_SEG_HEAD
        return {
            "input_shape": input_shape,
            "num_classes": keys.NUM_CLASSES,
            "in_features": keys.IN_FEATURES,
            "kernel_size": keys.KERNEL_SIZE,
            "ignore_value": keys.IGNORE_VALUE,
            "loss": SegmentationLoss(
                keys.CE_WEIGHT,
                keys.DICE_WEIGHT,
                keys.FOCAL_WEIGHT,
                keys.FOCAL_GAMMA,
                keys.CLASS_WEIGHTS,
            ),
            "loss_weight": keys.LOSS_WEIGHT,
            "aux_features": keys.AUX_FEATURES,
            "aux_weight": keys.AUX_WEIGHT,
            "scale_factor": forward_scale(cfg),
        }

    def forward(
        self, features: dict[str, Tensor], targets: Tensor | None = None
    ) -> tuple[Tensor | None, dict[str, Tensor]]:
        """In training, None and the losses; otherwise probabilities N,K,H,W and no losses."""
        logits = self.layers(features)
        if not self.training:
            return self.upsample(logits).softmax(1, dtype=loss_dtype(logits)), {}
        assert targets is not None, "Training needs targets."
        return None, self.losses(logits, targets) | self.aux_losses(features, targets)

    def layers(self, features: dict[str, Tensor]) -> Tensor:
        """Logits N,K,H,W at `common_stride`."""
        return self._classify(self.predictor, features[self.in_feature])

    def upsample(self, logits: Tensor) -> Tensor:
        factor = self.common_stride / (1.0 if self.training else self.scale_factor)
        return (
            logits if factor == 1 else F.interpolate(logits, scale_factor=factor, mode="bilinear")
        )

    def losses(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        height, width = targets.shape[-2:]
        if logits.is_cpu and self.common_stride > 1:  # Cheaper to convert before upsampling
            logits = logits.to(loss_dtype(logits), memory_format=torch.contiguous_format)
        loss = self.loss(self.upsample(logits)[..., :height, :width], targets, self.ignore_value)
        return {"loss_sem_seg": loss * self.loss_weight}

    def aux_losses(self, features: dict[str, Tensor], targets: Tensor) -> dict[str, Tensor]:
        losses = {}
        for name, predictor in self.aux.items():
            stride = self.strides[name]
            centres = targets[:, stride // 2 :: stride, stride // 2 :: stride]
            logits = self._classify(predictor, features[name])
            logits = logits[..., : centres.shape[1], : centres.shape[2]]
            loss = self.loss(logits, centres, self.ignore_value)
            losses[f"loss_sem_seg_{name}"] = loss * self.aux_weight * self.loss_weight
        return losses

    def _classify(self, predictor: nn.Module, feature: Tensor) -> Tensor:
        return predictor(feature)[:, : self.num_classes]  # A tuned predictor pads its width.


def forward_scale(cfg: CfgNode) -> float:
    """The factor that the model applies itself outside training, for Detectron2's predictors."""
    return 1.0 if cfg.INPUT.MIN_SIZE_TEST else cfg.INPUT.SCALE_FACTOR
