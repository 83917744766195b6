from collections.abc import Callable
from typing import Any

import torch
from detectron2.modeling import SemanticSegmentor
from detectron2.structures import ImageList
from torch import Tensor, nn

from ...modeling.backbone import pad_to_multiple
from ...modeling.confusion import confusion_matrix
from ...modeling.head import UnetSemSegHead
from ...modeling.losses import imitation_loss
from ...modeling.segmentor import is_segmentor, normalize, overrides

# The running training mIoU looks at every fourth row and column.
_METRIC_STRIDE = 4


Losses = tuple[dict[str, Tensor], Tensor | None]
ComputeLosses = Callable[[nn.Module, Tensor, Tensor], Losses]


def compute_losses(
    model: SemanticSegmentor, images: Tensor, targets: Tensor, cached: Tensor | None = None
) -> Losses:
    """What `SemanticSegmentor.forward` computes in training, on tensors, so it can be captured.

    Raw N,C,H,W images and N,H,W targets -> the named losses, and the logits if the head shows them.
    Views also bring a `cached` output: their transformer's tokens, or else a teacher's logits.
    """
    if not is_segmentor(model):
        pairs = zip(images, targets.long(), strict=True)
        return model([{"image": image, "sem_seg": target} for image, target in pairs]), None
    backbone, head = model.backbone, model.sem_seg_head
    padded = pad_to_multiple(normalize(model, images), backbone.size_divisibility)
    has_tokens = cached is not None and backbone.transformer
    features = backbone(padded, cached) if has_tokens else backbone(padded)
    targets = pad_to_multiple(targets, backbone.size_divisibility, head.ignore_value)
    methods = "forward", "aux_losses"
    if not isinstance(head, UnetSemSegHead) or overrides(head, UnetSemSegHead, *methods):
        _, losses = head(features, targets.long())
        # Stock losses divide by the count of labelled pixels, which may be zero.
        labelled = (targets != head.ignore_value).any()
        return {name: torch.where(labelled, loss, 0) for name, loss in losses.items()}, None
    logits = head.layers(features)
    losses = head.losses(logits, targets) | head.aux_losses(features, targets)
    if cached is not None and not has_tokens:
        losses["loss_taught"] = imitation_loss(logits, cached)
    return losses, logits


class BatchLosses(nn.Module):
    """`compute` as a module, in the step's precision."""

    def __init__(
        self, model: SemanticSegmentor, dtype: torch.dtype, compute: ComputeLosses = compute_losses
    ) -> None:
        super().__init__()
        self.model, self.dtype, self.compute = model, dtype, compute
        self.is_overridden = compute is not compute_losses
        self.device_type = next(model.parameters()).device.type

    def forward(self, batch: Any) -> Losses:
        """The losses, and a confusion matrix if there are logits.

        `batch` is raw images N,C,H,W with targets N,H,W, or a stock loader's list of dicts.
        """
        model, mixed = self.model, self.dtype != torch.float32
        with torch.autocast(self.device_type, self.dtype, enabled=mixed, cache_enabled=False):
            if isinstance(batch, list) and not is_segmentor(model) and not self.is_overridden:
                return model(batch), None
            images, targets, *cached = self._collate(batch) if isinstance(batch, list) else batch
            losses, logits = self.compute(model, images, targets, *cached)
            matrix = None if logits is None else _confusion(model.sem_seg_head, logits, targets)
            return losses, matrix

    def _collate(self, dicts: list[dict[str, Any]]) -> tuple[Tensor, Tensor]:
        model, mean = self.model, self.model.pixel_mean  # The stock model pads with that.
        images = [sample["image"].to(model.device) - mean for sample in dicts]
        targets = [sample["sem_seg"].to(model.device) for sample in dicts]
        return (
            ImageList.from_tensors(images).tensor + mean,
            ImageList.from_tensors(targets, 0, model.sem_seg_head.ignore_value).tensor,
        )


def _confusion(head: UnetSemSegHead, logits: Tensor, targets: Tensor) -> Tensor:
    stride = head.common_stride
    skip = max(_METRIC_STRIDE // stride, 1)
    truth = targets[:, stride // 2 :: skip * stride, stride // 2 :: skip * stride]
    sampled = logits.detach()[..., ::skip, ::skip][..., : truth.shape[1], : truth.shape[2]]
    return confusion_matrix(sampled.argmax(1), truth, head.num_classes, head.ignore_value)
