import copy
import math
from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling import SemanticSegmentor
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ...devices import fast_dtype, kernel_choices_restored
from ..backbone import UnetBackbone
from ..blocks import BilinearUp
from ..head import UnetSemSegHead
from ..segmentor import dense_logits, feature_values, find_transformer, head_logits, is_unet
from .prediction import fast_for_prediction


def _snapshot(model: SemanticSegmentor) -> SemanticSegmentor:
    """A copy in eval mode that leaves resizing to its caller, who can do it tile by tile."""
    model = copy.deepcopy(model).eval()
    for part in model.modules():
        if isinstance(part, UnetBackbone | UnetSemSegHead):
            part.scale_factor = 1.0
    return model


@torch.no_grad()
def fold_batch_norm(model: SemanticSegmentor) -> SemanticSegmentor:
    """A copy for inference, with BatchNorm folded into the convolutions and no auxiliary head."""
    model = _snapshot(model)
    for layer in list(model.modules()):
        if isinstance(layer, UnetSemSegHead):
            layer.aux.clear()
        if isinstance(layer, UnetBackbone) and layer.encoder:
            layer.freeze_at = 0  # The folded encoder no longer knows its stages.
            layer.encoder.fold_batch_norm()
        norm = layer.norm if isinstance(layer, Conv2d) else None
        if isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm | FrozenBatchNorm2d):
            moments = norm.running_mean, norm.running_var
            arguments: Any = layer.weight, layer.bias, *moments, norm.eps, norm.weight, norm.bias
            layer.weight, layer.bias = fuse_conv_bn_weights(*arguments)
            layer.norm = None
    return model.requires_grad_(False)


class InferenceNetwork:
    """A snapshot of a model, in the fastest form that needs no compilation.

    Attributes:
        stride: tiles must start at multiples of this.
        margin: the context around a tile that makes its result exact; None if nothing does.
        bytes_per_pixel: an upper estimate of the peak memory.
    """

    def __init__(
        self, model: SemanticSegmentor, eager: bool = False, fold: bool | None = None
    ) -> None:
        self.device: torch.device = next(model.parameters()).device
        # As in training: fp16 would be as fast, but a model trained in bf16 may overflow it.
        self.dtype = torch.float32 if eager else fast_dtype(self.device)
        on_gpu = self.device.type == "cuda"
        self.stride: int = getattr(model.backbone, "stride", model.backbone.size_divisibility or 32)
        self.margin = _exact_margin(model)
        self._model = _snapshot(model) if eager else fold_batch_norm(model)
        if not eager:
            self._model.to(memory_format=torch.channels_last)
            if transformer := find_transformer(self._model):
                transformer.prepare_inference(self.dtype)
        self._fused = is_unet(model) and not eager
        if self._fused:
            fold = on_gpu if fold is None else fold
            self._model = fast_for_prediction(self._model, self.dtype, fold)
        self.num_classes = _class_count(model)
        self.bytes_per_pixel = math.ceil(
            (8 * max(feature_values(model), 32) + 2 * self.num_classes) * self.dtype.itemsize
        )

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """Raw pixels N,H,W,C to logits N,K,H,W."""
        with (
            torch.cuda.device_of(pixels),
            kernel_choices_restored(),
            torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32),
        ):
            torch.backends.cudnn.benchmark = False  # Or cuDNN would time each new size.
            images = pixels.permute(0, 3, 1, 2)
            if self._fused:
                return head_logits(self._model, images)
            return dense_logits(self._model, images.float())


def _class_count(model: SemanticSegmentor) -> int:
    head = getattr(model.sem_seg_head, "coarse_sem_seg_head", model.sem_seg_head)
    return head.num_classes if hasattr(head, "num_classes") else head.predictor.out_channels


def _exact_margin(model: SemanticSegmentor) -> int | None:
    """How far the zero padding at a tile's edge reaches into its result, in whole strides."""
    if not is_unet(model) or model.backbone.encoder or model.backbone.transformer:
        return None
    if any(isinstance(layer, nn.GroupNorm) for layer in model.modules()):
        return None
    backbone, head = model.backbone, model.sem_seg_head
    reach = 0  # In pixels of the level at hand; a block adds two.
    for _ in backbone.down:
        reach = math.ceil(reach / 2) + 2
    for up in backbone.up:
        reach = 2 * reach + isinstance(up, BilinearUp) + 2
    reach += head.predictor.padding[0]
    reach = reach * head.common_stride + head.common_stride // 2
    return math.ceil(reach / backbone.stride) * backbone.stride
