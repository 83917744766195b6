"""The network for export. ONNX Runtime's fast convolutions need widths in whole blocks."""

from detectron2.modeling import SemanticSegmentor
from torch import Tensor, nn
from torch.nn import functional as F

from .blocks import ConvUnit, concatenate
from .folding import pad_dim
from .segmentor import is_unet
from .swapping import with_layers

_BLOCK = 16


def _aligned(width: int) -> int:
    return -(-width // _BLOCK) * _BLOCK


class _AlignedConv(nn.Module):
    def __init__(self, unit: ConvUnit) -> None:
        super().__init__()
        self.unit = unit

    def forward(self, *parts: Tensor) -> Tensor:
        unit, width = self.unit, _aligned(self.unit.out_channels)
        pairs = zip(unit.weight.split(unit.in_widths, 1), parts, strict=True)
        weight = pad_dim(concatenate([pad_dim(w, 1, x.shape[1]) for w, x in pairs]), 0, width)
        x = F.conv2d(concatenate(parts), weight, pad_dim(unit.bias, 0, width), padding=unit.padding)
        return x if unit.activation is None else unit.activation(x)


class _AlignedUp(nn.Module):
    def __init__(self, layer: nn.ConvTranspose2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        layer, width = self.layer, _aligned(self.layer.out_channels)
        weight = pad_dim(pad_dim(layer.weight, 0, x.shape[1]), 1, width)
        assert layer.bias is not None
        return F.conv_transpose2d(x, weight, pad_dim(layer.bias, 0, width), stride=2)


def aligned_for_export(model: SemanticSegmentor) -> nn.Module:
    """From a model whose BatchNorm is folded. Any other norm would count the added channels."""
    units = [layer for layer in model.modules() if isinstance(layer, ConvUnit)]
    if not is_unet(model) or any(unit.norm is not None for unit in units):
        return model
    return with_layers(model, {ConvUnit: _AlignedConv, nn.ConvTranspose2d: _AlignedUp})
