"""Views of a model with other layers in place of the plain ones, on the same parameters."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from ..blocks import Block
from ..encoders.timm_encoder import TimmEncoder
from ..encoders.transformer import Transformer
from .folding import true_width

Makers = Mapping[type, Callable[[Any], nn.Module]]


def with_layers(module: nn.Module, makers: Makers, given: Mapping[nn.Module, nn.Module]) -> Any:
    """Swap the layers that are `given` a stand-in, and make one for the others by their type."""
    if module in given:
        return given[module]
    if type(module) in makers:
        return makers[type(module)](module)
    if not module._modules or isinstance(module, TimmEncoder | Transformer):
        return module
    view = copy.copy(module)
    view._modules = {
        name: None if child is None else with_layers(child, makers, given)
        for name, child in module._modules.items()
    }
    return view


def show_plain_features(view: nn.Module) -> None:
    """Have the view's backbone give its features unpadded and unfolded, for a user's code."""
    backbone: Any = view.backbone
    forward, shapes = copy.copy(backbone).forward, backbone.output_shape()
    backbone.forward = lambda *x: {
        name: true_width(feature, shapes[name].channels) for name, feature in forward(*x).items()
    }


def merging_ups(
    blocks: Mapping[Block, nn.ConvTranspose2d | None], make: Callable[[Block, Any], nn.Module]
) -> dict[nn.Module, nn.Module]:
    """Stand-ins for blocks that also do the work of the transposed convolution before them."""
    stand_ins: dict[nn.Module, nn.Module] = {block: make(block, up) for block, up in blocks.items()}
    return stand_ins | {up: nn.Identity() for up in blocks.values() if up is not None}
