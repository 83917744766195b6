"""The model of a LazyConfig run, kept as JSON in MODEL.LAZY_MODEL.

The JSON names parts, never import paths. Only registered parts are built, so a checkpoint cannot
make the program call anything else.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    FPN,
    META_ARCH_REGISTRY,
    SEM_SEG_HEADS_REGISTRY,
    ResNet,
)
from detectron2.modeling.backbone import BasicStem
from detectron2.utils.registry import locate
from omegaconf import MISSING
from torch import nn

from ..errors import UserError
from ..modeling.backbone import UnetBackbone
from ..modeling.losses import SegmentationLoss

_UNREGISTERED_PARTS = (
    UnetBackbone,
    SegmentationLoss,
    ShapeSpec,
    FPN,
    ResNet,
    ResNet.make_default_stages,
    BasicStem,
)


def _parts() -> dict[str, Callable[..., Any]]:
    registries = (META_ARCH_REGISTRY, BACKBONE_REGISTRY, SEM_SEG_HEADS_REGISTRY)
    parts = {name: part for registry in registries for name, part in registry}
    return parts | {part.__name__: part for part in _UNREGISTERED_PARTS}


def describe_model(entry: Mapping[str, Any]) -> str:
    """A LazyConfig's `model` entry, in plain containers, as JSON."""

    def describe(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {k: name(v) if k == "_target_" else describe(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [describe(item) for item in value]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise UserError(f"A checkpoint cannot hold {value!r} in `model`: use plain values and L().")

    def name(target: Any) -> str:
        part: Any = locate(target) if isinstance(target, str) else target
        part_name = getattr(part, "__name__", "")
        if _parts().get(part_name) is not part:
            raise UserError(
                f"`model` calls {target}, which a checkpoint could not rebuild. Register it in "
                "Detectron2's BACKBONE_REGISTRY, SEM_SEG_HEADS_REGISTRY or META_ARCH_REGISTRY."
            )
        return part_name

    return json.dumps(describe(entry))


@META_ARCH_REGISTRY.register()
def build_lazy_model(cfg: CfgNode) -> nn.Module:
    """Arguments left as "???" come from the data, and `input_shape` from the backbone before it."""
    supplied = {
        "in_channels": len(cfg.MODEL.PIXEL_MEAN),
        "pixel_mean": cfg.MODEL.PIXEL_MEAN,
        "pixel_std": cfg.MODEL.PIXEL_STD,
        "num_classes": cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES,
        "ignore_value": cfg.MODEL.SEM_SEG_HEAD.IGNORE_VALUE,
    }
    return build_entry(json.loads(cfg.MODEL.LAZY_MODEL), "model", supplied, _registered)


def _registered(name: Any) -> Callable[..., Any]:
    if name not in _parts():
        raise UserError(f"The model needs the part {name!r}. Import the code that registers it.")
    return _parts()[name]


def build_entry(
    entry: Any, key: str, supplied: dict[str, Any], find: Callable[[Any], Callable[..., Any]]
) -> Any:
    """Detectron2's `instantiate`, with `find` for targets and `supplied` by name for "???"."""
    name = key.rpartition(".")[2]
    if isinstance(entry, str) and entry == MISSING:
        if name not in supplied:
            raise UserError(f"{key} needs a value.")
        return supplied[name]
    if isinstance(entry, list):
        return [build_entry(item, key, supplied, find) for item in entry]
    if not isinstance(entry, dict):
        return entry
    values = {k: build_entry(v, f"{key}.{k}", supplied, find) for k, v in entry.items()}
    if "_target_" not in values:
        return values
    target = find(values.pop("_target_"))
    try:
        built = target(**values)
    except TypeError as error:
        raise UserError(f"{key} cannot be built: {error}") from error
    if name == "backbone":
        supplied["input_shape"] = built.output_shape()
    return built
