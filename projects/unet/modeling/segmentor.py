"""Operations on a whole `SemanticSegmentor`, whichever backbone and head it has."""

from collections.abc import Sequence
from inspect import getattr_static

import torch
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling import SemanticSegmentor
from torch import Tensor, nn

from .backbone import UnetBackbone, pad_to_multiple
from .blocks import BilinearUp, Block, ConvUnit, Standardize, SyncBatchNorm
from .encoders.timm_encoder import TimmEncoder
from .encoders.transformer import Transformer
from .head import UnetSemSegHead

_PARTS = {"standardize", "encoder", "transformer", "neck", "pool", "down", "up", "merge"}
_PARTS |= {"loss", "predictor", "aux"}
_LAYERS = (
    *(Standardize, Block, ConvUnit, BilinearUp, SyncBatchNorm),
    *(nn.ModuleList, nn.ModuleDict, nn.Sequential),
    *(nn.MaxPool2d, nn.ConvTranspose2d, nn.BatchNorm2d, nn.GroupNorm, FrozenBatchNorm2d),
)
# What the fast path and the tiles' margin take for granted
_CONVOLUTION = {"dilation": (1, 1), "groups": 1, "padding_mode": "zeros"}
_SETTINGS: dict[type, dict[str, object]] = {
    ConvUnit: _CONVOLUTION | {"stride": (1, 1)},
    nn.ConvTranspose2d: _CONVOLUTION | {"kernel_size": (2, 2), "padding": (0, 0)},
    nn.MaxPool2d: {"kernel_size": 2, "stride": 2, "padding": 0, "dilation": 1},
}


def is_segmentor(model: SemanticSegmentor) -> bool:
    """Whether calling the backbone and the head is all that the model's `forward` does."""
    return type(model).forward is SemanticSegmentor.forward


def has_own_parts(model: SemanticSegmentor) -> bool:
    """Whether its backbone and head are this project's, or subclasses of them."""
    backbone, head = (getattr(model, name, None) for name in ("backbone", "sem_seg_head"))
    return isinstance(backbone, UnetBackbone) and isinstance(head, UnetSemSegHead)


def is_unet(model: SemanticSegmentor) -> bool:
    """Whether it computes what those two do, on their layers alone, as the fast path needs."""
    if not (is_segmentor(model) and has_own_parts(model)):
        return False
    backbone, head = model.backbone, model.sem_seg_head
    others = [backbone.encoder, backbone.transformer, head.loss]  # The fast path leaves these.
    parts = [part for part in (*backbone.children(), *head.children()) if part not in others]
    return (
        {name for name, _ in (*backbone.named_children(), *head.named_children())} <= _PARTS
        and all(_is_plain(layer) for part in parts for layer in part.modules())
        and not overrides(backbone, UnetBackbone, "forward", "levels")
        and not overrides(head, UnetSemSegHead, "layers", "upsample")
    )


def overrides(instance: object, base: type, *methods: str) -> bool:
    kind = instance if isinstance(instance, type) else type(instance)
    return any(getattr_static(kind, name) is not getattr_static(base, name) for name in methods)


def _is_plain(layer: nn.Module) -> bool:
    convolutions = (layer.conv1, layer.conv2) if isinstance(layer, Block) else ()
    if any(getattr(conv, "kernel_size", None) != (3, 3) for conv in convolutions):
        return False
    if any(getattr(layer, key) != value for key, value in _SETTINGS.get(type(layer), {}).items()):
        return False
    return type(layer) in _LAYERS or type(layer).__module__ == nn.ReLU.__module__


def feature_values(model: SemanticSegmentor) -> float:
    """The values that the backbone's features hold for each pixel: a measure of its size."""
    return sum(shape.channels / shape.stride**2 for shape in model.backbone.output_shape().values())


def normalize(model: SemanticSegmentor, images: Tensor) -> Tensor:
    return (images - model.pixel_mean) / model.pixel_std


def head_logits(model: SemanticSegmentor, normalized: Tensor) -> Tensor:
    """Normalised images N,C,H,W to logits N,K,H,W."""
    height, width = normalized.shape[-2:]
    features = model.backbone(pad_to_multiple(normalized, model.backbone.size_divisibility))
    head = model.sem_seg_head
    if isinstance(head, UnetSemSegHead) and overrides(head, UnetSemSegHead, "forward"):
        scores = head(features)[0].float()  # Probabilities, or logits as from a stock head
        logs = scores.clamp(min=torch.finfo(scores.dtype).tiny).log()
        logits = torch.where(scores.amin(1, keepdim=True) < 0, scores, logs)
    elif isinstance(head, UnetSemSegHead):
        logits = head.upsample(head.layers(features))
    elif hasattr(head, "point_head"):  # PointRend takes one image at a time, and one precision.
        singles = (
            {name: feature[i : i + 1].float() for name, feature in features.items()}
            for i in range(len(normalized))
        )
        with torch.autocast(normalized.device.type, enabled=False):
            logits = torch.cat([head(single)[0] for single in singles])
    else:
        logits, _ = head(features)
    return logits[..., :height, :width]


def dense_logits(model: SemanticSegmentor, images: Tensor) -> Tensor:
    """Raw float pixels N,C,H,W of any size to logits N,K,H,W, for a model in eval mode."""
    if is_segmentor(model):
        return head_logits(model, normalize(model, images))
    height, width = images.shape[-2:]
    inputs = [{"image": image, "height": height, "width": width} for image in images]
    return torch.stack([output["sem_seg"] for output in model(inputs)])


@torch.no_grad()
def initialize_from_data(
    model: SemanticSegmentor, mean: Sequence[float], std: Sequence[float], max_value: float
) -> None:
    """Prepare a new run: download a pretrained encoder, and set how the input is scaled.

    A PIXEL_MEAN or PIXEL_STD that the user has set stands, and nothing is scaled after it.
    """
    for backbone in model.modules():
        if not isinstance(backbone, UnetBackbone):
            continue
        for part in _pretrained_parts(backbone):
            part.load_published_weights()
            if len(mean) == 3 and max_value == 255:  # Its own statistics are for 8-bit RGB.
                published = part.net.pretrained_cfg
                mean, std = ([255 * x for x in published[key]] for key in ("mean", "std"))
        if not model.pixel_mean.any() and (model.pixel_std == 1).all():
            backbone.standardize.mean.copy_(torch.tensor(mean).view(-1, 1, 1))
            spread = torch.tensor(std).view(-1, 1, 1)
            backbone.standardize.std.copy_(spread.masked_fill(spread == 0, 1))


def encoder_parameters(model: SemanticSegmentor) -> list[nn.Parameter]:
    """The parameters that start from published weights: an encoder's and a transformer's."""
    return [parameter for part in _pretrained_parts(model) for parameter in part.parameters()]


def find_transformer(model: nn.Module) -> Transformer | None:
    return next((part for part in model.modules() if isinstance(part, Transformer)), None)


def _pretrained_parts(model: nn.Module) -> list[TimmEncoder | Transformer]:
    return [m for m in model.modules() if isinstance(m, TimmEncoder | Transformer) and m.pretrained]
