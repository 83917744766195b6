import math
from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, SEM_SEG_HEADS_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError
from .blocks import Block, ConvUnit, Standardize, build_activation, build_norm, build_upsampler
from .encoders.timm_encoder import TimmEncoder
from .encoders.transformer import Transformer
from .head import UnetSemSegHead, forward_scale


class UnetBackbone(Backbone):
    """A UNet's encoder and decoder. Feature `pK` is the decoder's output at stride 2 ** K.

    Args:
        channels: the width of each encoder level. With a timm `encoder`, it still sets the depth,
            and the widths of the fine levels that the encoder lacks.
        transformer: a timm ViT that reads the image and gives the coarsest level, at the last of
            `channels`. It keeps `transformer_blocks` (0: all), and learns if `tunes_transformer`.
        finest_level: where the decoder stops.
        any_size: take images of any size, with no padding by the caller. Heads that merge several
            features need False, so that each feature is exactly twice the size of the next.
        scale_factor: outside training, resize the images by this, and the head resizes back.
    """

    @configurable
    def __init__(
        self,
        *,
        channels: Sequence[int],
        in_channels: int = 3,
        norm: str = "BN",
        activation: str = "ReLU",
        residual: bool = False,
        upsample: str = "transposed",
        encoder: str = "",
        transformer: str = "",
        transformer_blocks: int = 0,
        tunes_transformer: bool = False,
        pretrained: bool = True,
        freeze_at: int = 0,
        finest_level: int = 0,
        any_size: bool = True,
        scale_factor: float = 1.0,
    ) -> None:
        super().__init__()
        depth = len(channels)
        if not depth or not all(isinstance(width, int) and width > 1 for width in channels):
            raise UserError(f"MODEL.BACKBONE.UNET_CHANNELS needs widths above 1, not {channels}.")
        if not 0 <= freeze_at <= depth:
            raise UserError(f"MODEL.BACKBONE.FREEZE_AT is {freeze_at}; there are {depth} levels.")
        if transformer and depth < 2:
            raise UserError("MODEL.BACKBONE.TRANSFORMER needs two or more UNET_CHANNELS.")
        self.scale_factor = scale_factor
        self.stride = 2 ** (depth - 1)
        self.finest_level, self.freeze_at, self.any_size = finest_level, freeze_at, any_size
        style: dict[str, Any] = {"norm": norm, "activation": activation, "residual": residual}

        self.standardize = Standardize(in_channels)
        levels = depth - bool(transformer)  # Those that convolutions encode
        self.encoder = TimmEncoder(encoder, in_channels, levels, pretrained) if encoder else None
        if self.encoder and norm == "SyncBN":
            self.encoder.synchronize_batch_norm()
        own = list(channels[: self.encoder.first_level if self.encoder else levels])
        skips = own + (self.encoder.widths if self.encoder else [])
        if self.encoder and finest_level >= len(own):
            own = []  # No decoder level would read them.
        self.pool = nn.MaxPool2d(2)
        self.down = nn.ModuleList(
            Block([before], width, **style)
            for before, width in zip([in_channels, *own], own, strict=False)
        )

        self.multiple = math.lcm(self.stride, self.encoder.multiple if self.encoder else 1)
        self.transformer: Transformer | None = None
        if transformer:
            self.transformer = Transformer(
                transformer, in_channels, self.stride, transformer_blocks, pretrained
            ).requires_grad_(tunes_transformer)
            self.neck = _neck(self.transformer.width, channels[-1], norm, activation)
            skips.append(channels[-1])

        self.up, self.merge = nn.ModuleList(), nn.ModuleList()
        width = skips[-1]
        self._out_feature_channels = {f"p{depth - 1}": width}
        for level in reversed(range(finest_level, depth - 1)):
            skip, raised = skips[level], max(width // 2, 1)
            self.up.append(build_upsampler(upsample, width, raised))
            width = (skip + raised) // 2
            self.merge.append(Block([skip, raised], width, **style))
            self._out_feature_channels[f"p{level}"] = width
        self._out_features = [f"p{level}" for level in range(finest_level, depth)]
        self._out_feature_strides = {name: 2 ** int(name[1:]) for name in self._out_features}

        for module in self._frozen_modules():
            module.requires_grad_(False)
        self.train()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        keys, head = cfg.MODEL.BACKBONE, cfg.MODEL.SEM_SEG_HEAD
        head_type = SEM_SEG_HEADS_REGISTRY.get(head.NAME)
        wanted = list(head.IN_FEATURES)
        if head.NAME == "PointRendSemSegHead":
            wanted += cfg.MODEL.POINT_HEAD.IN_FEATURES
        for key in ("ENCODER", "TRANSFORMER"):
            if keys[key] and keys.PRETRAINED and cfg.INPUT.FORMAT == "BGR":
                raise UserError(f"A pretrained MODEL.BACKBONE.{key} needs INPUT.FORMAT RGB.")
        return {
            "channels": keys.UNET_CHANNELS,
            "in_channels": input_shape.channels,
            "norm": keys.NORM,
            "activation": keys.ACTIVATION,
            "residual": keys.RESIDUAL,
            "upsample": keys.UPSAMPLE,
            "encoder": keys.ENCODER,
            "transformer": keys.TRANSFORMER,
            "transformer_blocks": keys.TRANSFORMER_BLOCKS,
            "tunes_transformer": cfg.SOLVER.TRANSFORMER_LR_FACTOR > 0,
            "pretrained": keys.PRETRAINED,
            "freeze_at": keys.FREEZE_AT,
            "finest_level": _finest_level(wanted, len(keys.UNET_CHANNELS)),
            "any_size": isinstance(head_type, type) and issubclass(head_type, UnetSemSegHead),
            "scale_factor": forward_scale(cfg),
        }

    @property
    def size_divisibility(self) -> int:
        return 0 if self.any_size else self.stride

    def _frozen_modules(self) -> list[nn.Module]:
        in_encoder = self.encoder.modules_below(self.freeze_at) if self.encoder else []
        return [*list(self.down)[: self.freeze_at], *in_encoder]

    def train(self, mode: bool = True) -> "UnetBackbone":
        super().train(mode)
        if self.freeze_at:
            for module in self._frozen_modules():
                module.eval()  # Frozen levels keep their BatchNorm statistics too.
        return self

    def forward(self, x: Tensor, tokens: Tensor | None = None) -> dict[str, Tensor]:
        """Images N,C,H,W to features N,width,ceil(H / stride),ceil(W / stride).

        `tokens` is the transformer's output for these images, where that is known already.
        """
        if self.scale_factor != 1 and not self.training:
            spare = math.ceil(1 / self.scale_factor)  # So that the last pixels are covered too
            x = F.pad(x, (0, spare, 0, spare), mode="replicate")
            x = F.interpolate(x, scale_factor=self.scale_factor, mode="bilinear", antialias=True)
        height, width = x.shape[-2:]
        # Padded after scaling, so that the border holds the data's mean.
        features = self.levels(pad_to_multiple(self.standardize(x), self.multiple), tokens)
        for name, stride in self._out_feature_strides.items():
            rows, columns = (height + stride - 1) // stride, (width + stride - 1) // stride
            features[name] = features[name][..., :rows, :columns]
        return features

    def levels(self, images: Tensor, tokens: Tensor | None = None) -> dict[str, Tensor]:
        """The same for images that are standardized, and padded to a `multiple`."""
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(self.pool(skips[-1]) if skips else images))
        if self.encoder:
            skips += self.encoder(images)
        if self.transformer:
            skips.append(self.neck(self.transformer(images) if tokens is None else tokens))

        levels = [skips.pop()]
        for up, merge in zip(self.up, self.merge, strict=True):
            levels.append(merge(skips.pop(), up(levels[-1])))
        return dict(zip(self._out_features, reversed(levels), strict=True))


def _neck(in_width: int, width: int, norm: str, activation: str) -> nn.Sequential:
    units = (
        ConvUnit([before], width, size, build_norm(norm, width), build_activation(activation))
        for before, size in ((in_width, 1), (width, 3))
    )
    return nn.Sequential(*units)


def pad_to_multiple(x: Tensor, multiple: int, value: float = 0) -> Tensor:
    """Pad the last two dimensions at the bottom and the right."""
    if multiple <= 1:
        return x
    bottom, right = ((size + multiple - 1) // multiple * multiple - size for size in x.shape[-2:])
    # Under export the sizes are symbols, and the padding must stay in the graph.
    if isinstance(bottom, int) and isinstance(right, int) and bottom == right == 0:
        return x
    return F.pad(x, (0, right, 0, bottom), value=value)


def _finest_level(wanted: Sequence[str], depth: int) -> int:
    known = [f"p{level}" for level in range(depth)]
    if depth and (not wanted or not set(wanted) <= set(known)):
        raise UserError(f"IN_FEATURES asks for {list(wanted)}, but this UNet has {known}.")
    return min(map(known.index, wanted)) if depth else 0


@BACKBONE_REGISTRY.register()
def build_unet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> UnetBackbone:
    return UnetBackbone(cfg, input_shape)


@BACKBONE_REGISTRY.register()
def build_unet_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """The UNet under Detectron2's FPN, which takes and gives the features MODEL.FPN.IN_FEATURES."""
    neck = cfg.MODEL.FPN
    finest = _finest_level(neck.IN_FEATURES, len(cfg.MODEL.BACKBONE.UNET_CHANNELS))
    return FPN(
        UnetBackbone(cfg, input_shape, finest_level=finest, any_size=False),
        neck.IN_FEATURES,
        neck.OUT_CHANNELS,
        norm=neck.NORM,
        fuse_type=neck.FUSE_TYPE,
    )
