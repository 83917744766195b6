"""Operations on a whole `SemanticSegmentor`, whichever backbone and head it has."""

from collections.abc import Sequence

import torch
from detectron2.modeling import SemanticSegmentor
from torch import Tensor, nn

from .backbone import UnetBackbone, pad_to_multiple
from .encoder import TimmEncoder
from .head import UnetSemSegHead


def is_segmentor(model: SemanticSegmentor) -> bool:
    """Whether calling the backbone and the head is all that the model's `forward` does."""
    return type(model).forward is SemanticSegmentor.forward


def is_unet(model: SemanticSegmentor) -> bool:
    """Whether the model is made of this project's backbone and head alone."""
    return (
        is_segmentor(model)
        and type(model.backbone) is UnetBackbone
        and type(model.sem_seg_head) is UnetSemSegHead
    )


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
    if isinstance(head, UnetSemSegHead):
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
        if backbone.encoder and backbone.encoder.pretrained:
            backbone.encoder.load_published_weights()
            if len(mean) == 3 and max_value == 255:  # Its own statistics are for 8-bit RGB.
                published = backbone.encoder.net.pretrained_cfg
                mean, std = ([255 * x for x in published[key]] for key in ("mean", "std"))
        if not model.pixel_mean.any() and (model.pixel_std == 1).all():
            backbone.standardize.mean.copy_(torch.tensor(mean).view(-1, 1, 1))
            spread = torch.tensor(std).view(-1, 1, 1)
            backbone.standardize.std.copy_(spread.masked_fill(spread == 0, 1))


def encoder_parameters(model: SemanticSegmentor) -> list[nn.Parameter]:
    """The parameters that start from a timm encoder's published weights."""
    encoders = [m for m in model.modules() if isinstance(m, TimmEncoder) and m.pretrained]
    return [parameter for encoder in encoders for parameter in encoder.parameters()]
