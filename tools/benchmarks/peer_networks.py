"""The config's network, from the peers' own blocks."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from detectron2.config import CfgNode
from torch import Tensor, nn


class _Unet(nn.Module):
    def __init__(self, down: list[nn.Module], up: list[nn.Module], head: nn.Module) -> None:
        super().__init__()
        self.down, self.up, self.head = nn.ModuleList(down), nn.ModuleList(up), head

    def forward(self, x: Tensor) -> Tensor:
        skips = [x := block(x) for block in self.down]
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            x = self.merge(block, x, skip)
        return self.head(x)

    def merge(self, block: nn.Module, x: Tensor, skip: Tensor) -> Tensor:
        return block(x, skip)


class _SmpUnet(_Unet):
    def merge(self, block: nn.Module, x: Tensor, skip: Tensor) -> Tensor:
        return block(x, *skip.shape[2:], skip)


def _decoder_widths(widths: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each level's input, skip and output."""
    width = widths[-1]
    for skip in widths[-2::-1]:
        yield width, skip, (width := (skip + width // 2) // 2)


def monai_unet(cfg: CfgNode, channels: int) -> nn.Module:
    """BasicUNet's blocks give the very same network."""
    from monai.networks.nets.basic_unet import Down, TwoConv, UpCat

    widths = cfg.MODEL.BACKBONE.UNET_CHANNELS
    style = {"act": ("relu", {"inplace": True}), "norm": "batch", "bias": False}
    down = [TwoConv(2, channels, widths[0], **style)]
    down += [Down(2, *sizes, **style) for sizes in pairwise(widths)]
    levels = list(_decoder_widths(widths))
    up = [UpCat(2, *sizes, **style, is_pad=False) for sizes in levels]
    return _Unet(down, up, nn.Conv2d(levels[-1][2], cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES, 1))


def smp_unet(cfg: CfgNode, channels: int) -> nn.Module:
    """Its decoder repeats pixels, where ours has a transposed convolution that halves the width."""
    from segmentation_models_pytorch import Unet
    from segmentation_models_pytorch.decoders.unet.decoder import UnetCenterBlock, UnetDecoderBlock

    widths, classes = cfg.MODEL.BACKBONE.UNET_CHANNELS, cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES
    if encoder := cfg.MODEL.BACKBONE.ENCODER:
        return Unet(encoder, encoder_weights=None, in_channels=channels, classes=classes)
    down = [UnetCenterBlock(channels, widths[0])]
    down += [nn.Sequential(nn.MaxPool2d(2), UnetCenterBlock(*sizes)) for sizes in pairwise(widths)]
    levels = list(_decoder_widths(widths))
    up = [UnetDecoderBlock(*sizes) for sizes in levels]
    return _SmpUnet(down, up, nn.Conv2d(levels[-1][2], classes, 1))
