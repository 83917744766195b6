"""The network of an exported file: all that lies between a tile's pixels and its logits."""

from typing import Any

import torch
from detectron2.modeling import SemanticSegmentor
from torch import Tensor, nn
from torch.nn import functional as F

from ..modeling.blocks import Block, ConvUnit, concatenate
from ..modeling.fast.folding import merged_transposed, pad_dim, padded_weights
from ..modeling.fast.network import fold_batch_norm
from ..modeling.fast.swapping import merging_ups, with_layers
from ..modeling.fast.training import mergeable_blocks
from ..modeling.head import UnetSemSegHead
from ..modeling.segmentor import dense_logits, has_own_parts, is_unet, normalize, overrides


class Core(nn.Module):
    """N,C,H,W pixels less `centre`, padded with zeros to a `multiple`, to N,K,h,w logits.

    Centred, they survive a runtime's bf16. `for_int8` gives the same function in the shapes that
    integer kernels like.
    """

    def __init__(self, model: SemanticSegmentor, for_int8: bool = False) -> None:
        super().__init__()
        self.model, backbone, head = fold_batch_norm(model), model.backbone, model.sem_seg_head
        is_plain = is_unet(model) and not overrides(head, UnetSemSegHead, "forward")
        # A 3x3 head must see zeros beyond the image, so its backbone pads and crops by itself.
        self._is_direct = is_plain and head.predictor.kernel_size == (1, 1)
        self.output_stride = head.common_stride if is_plain else 1
        self.multiple = backbone.multiple if self._is_direct else 1
        self.centre, self._is_plain = model.pixel_mean, is_plain
        if has_own_parts(model):
            self.centre = self.centre + backbone.standardize.mean * model.pixel_std
        if for_int8 and is_plain and backbone.merge and _is_mergeable(self.model):
            self.model = _padded_and_merged(self.model)

    def forward(self, centred: Tensor) -> Tensor:
        model, backbone, head = self.model, self.model.backbone, self.model.sem_seg_head
        if self._is_direct:
            images = centred * (1 / (model.pixel_std * backbone.standardize.std))
            return head.predictor(backbone.levels(images)[head.in_feature])
        if self._is_plain:
            return head.layers(backbone(normalize(model, centred + self.centre)))
        return dense_logits(model, centred + self.centre)


def _is_mergeable(model: SemanticSegmentor) -> bool:
    units = [layer for layer in model.modules() if isinstance(layer, ConvUnit)]
    relus = all(unit.activation is None or type(unit.activation) is nn.ReLU for unit in units)
    whole = len(mergeable_blocks(model.backbone)) == len(model.backbone.merge)
    return relus and whole and all(unit.norm is None for unit in units)


@torch.no_grad()
def _padded_and_merged(model: SemanticSegmentor) -> Any:
    backbone, predictor = model.backbone, model.sem_seg_head.predictor
    blocks = mergeable_blocks(backbone)
    from_encoder = backbone.encoder and not backbone.transformer
    first = backbone.merge[0] if from_encoder else None
    given = merging_ups(blocks, lambda block, up: _MergedBlock(block, up, block is not first))
    given[predictor] = _PaddedConv(predictor, pads_output=False)
    return with_layers(model, {ConvUnit: _PaddedConv}, given)


class _PaddedConv(nn.Module):
    """Its spare output channels hold ones, which the next layer ignores or takes for its bias."""

    def __init__(self, unit: ConvUnit, pads_output: bool = True) -> None:
        super().__init__()
        weights = padded_weights(unit.weight, unit.in_widths)
        self.weight = nn.Parameter(concatenate(weights)[: None if pads_output else len(unit.bias)])
        self.bias = nn.Parameter(pad_dim(unit.bias, 0, len(self.weight), value=1.0))
        self.padding = unit.padding
        self.activation = unit.activation or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight[:, : x.shape[1]]  # Pixels and a timm encoder's features are unpadded.
        return self.activation(F.conv2d(x, weight, self.bias, padding=self.padding))


class _MergedBlock(nn.Module):
    """A decoder block that reads the coarse level itself: nothing is upsampled or concatenated."""

    def __init__(self, block: Block, up: nn.ConvTranspose2d, coarse_is_padded: bool) -> None:
        super().__init__()
        own, raised = padded_weights(block.conv1.weight, block.conv1.in_widths)
        merged, width = merged_transposed(raised, up).contiguous(), up.in_channels
        padded = len(merged) - 2  # Its last rows are the bias and zeros.
        has_ones = coarse_is_padded and padded > width
        self._added = 0 if has_ones else 4
        rows = torch.cat([merged[:width], merged[-2:-1]])
        self.merged = nn.Parameter(pad_dim(rows, 0, padded if has_ones else width + self._added))
        self.own = nn.Parameter(own)
        self.bias = nn.Parameter(pad_dim(block.conv1.bias, 0, len(own)))
        self.conv2 = _PaddedConv(block.conv2)

    def forward(self, skip: Tensor, coarse: Tensor) -> Tensor:
        if self._added:
            coarse = F.pad(coarse, (0, 0, 0, 0, 0, self._added), value=1.0)
        own = F.conv2d(skip, self.own[:, : skip.shape[1]], self.bias, padding=1)
        return self.conv2((own + F.conv_transpose2d(coarse, self.merged, None, 2, 1)).relu())
