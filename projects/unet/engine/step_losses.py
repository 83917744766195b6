from typing import Any

import torch
from detectron2.modeling import SemanticSegmentor
from detectron2.structures import ImageList
from torch import Tensor, nn

from ..modeling import UnetSemSegHead, confusion_matrix
from ..modeling.backbone import pad_to_multiple
from ..modeling.segmentor import is_segmentor, normalize

# The running training mIoU looks at every fourth row and column.
_METRIC_STRIDE = 4


class BatchLosses(nn.Module):
    """What `SemanticSegmentor.forward` computes in training, on tensors, so it can be captured."""

    def __init__(self, model: SemanticSegmentor, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.dtype = model, dtype
        self.device_type = next(model.parameters()).device.type

    def forward(self, batch: Any) -> tuple[dict[str, Tensor], Tensor | None]:
        """The losses, and a confusion matrix if the head shows its logits.

        `batch` is raw images N,C,H,W with targets N,H,W, or a stock loader's list of dicts.
        """
        model, low = self.model, self.dtype != torch.float32
        with torch.autocast(self.device_type, self.dtype, enabled=low, cache_enabled=False):
            if not is_segmentor(model):
                return model(batch if isinstance(batch, list) else _as_dicts(*batch)), None
            if isinstance(batch, list):
                return self._segmentor_losses(*self._collate(batch))
            images, targets = batch
            return self._segmentor_losses(normalize(model, images), targets)

    def _collate(self, dicts: list[dict[str, Any]]) -> tuple[Tensor, Tensor]:
        model = self.model
        images = [normalize(model, sample["image"].to(model.device)) for sample in dicts]
        targets = [sample["sem_seg"].to(model.device) for sample in dicts]
        return (
            ImageList.from_tensors(images).tensor,
            ImageList.from_tensors(targets, 0, model.sem_seg_head.ignore_value).tensor,
        )

    def _segmentor_losses(
        self, images: Tensor, targets: Tensor
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        backbone, head = self.model.backbone, self.model.sem_seg_head
        features = backbone(pad_to_multiple(images, backbone.size_divisibility))
        targets = pad_to_multiple(targets, backbone.size_divisibility, head.ignore_value)
        if type(head).forward is not UnetSemSegHead.forward:
            _, losses = head(features, targets.long())
            # Stock losses divide by the count of labelled pixels, which may be zero.
            labelled = (targets != head.ignore_value).any()
            return {name: torch.where(labelled, loss, 0) for name, loss in losses.items()}, None

        logits = head.layers(features)
        losses = head.losses(logits, targets) | head.aux_losses(features, targets)
        stride = head.common_stride
        skip = max(_METRIC_STRIDE // stride, 1)
        truth = targets[:, stride // 2 :: skip * stride, stride // 2 :: skip * stride]
        sampled = logits.detach()[..., ::skip, ::skip][..., : truth.shape[1], : truth.shape[2]]
        return losses, confusion_matrix(
            sampled.argmax(1), truth, head.num_classes, head.ignore_value
        )


def _as_dicts(images: Tensor, targets: Tensor) -> list[dict[str, Tensor]]:
    return [{"image": i, "sem_seg": t.long()} for i, t in zip(images, targets, strict=True)]
