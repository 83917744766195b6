"""Saved weights into a model: all of them, or for fine-tuning those that fit."""

import logging
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from ..errors import UserError
from .files import Checkpoint

logger = logging.getLogger(__name__)


def load_all_weights(model: nn.Module, checkpoint: Checkpoint) -> None:
    weights, source = checkpoint.weights, checkpoint.path
    misfits = _misfits(model, weights)
    if misfits:
        raise UserError(
            f"{source} was trained with another network or other classes: "
            f"{_summary(misfits)}. Use the config it was trained with, or "
            "fine-tune from it: MODEL.WEIGHTS in a new OUTPUT_DIR, without --resume."
        )
    _copy(model, weights)


def load_matching_weights(
    model: nn.Module, weights: Mapping[str, Tensor], source: str | Path
) -> None:
    """Load the tensors whose names and shapes fit, and list the others."""
    misfits = _misfits(model, weights)
    matrices = [name for name, parameter in model.named_parameters() if parameter.ndim > 1]
    if all(name in misfits for name in matrices):
        raise UserError(f"No layer of {source} fits this network: {_summary(misfits)}.")
    _copy(model, {name: tensor for name, tensor in weights.items() if name not in misfits})
    if misfits:
        logger.warning("Not loaded from %s:\n  %s", source, "\n  ".join(misfits.values()))


def _misfits(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, str]:
    own = model.state_dict()
    misfits = {}
    for name, tensor in own.items():
        if name not in weights:
            misfits[name] = f"{name} is not in the file"
        elif weights[name].shape != tensor.shape:
            saved = list(weights[name].shape)
            misfits[name] = f"{name} is {saved} in the file and {list(tensor.shape)} here"
    misfits |= {name: f"{name} is only in the file" for name in weights if name not in own}
    # Freezing a BatchNorm drops its counter, which changes no output.
    return {k: v for k, v in misfits.items() if not k.endswith("num_batches_tracked")}


def _copy(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    # The model's own dict carries the layers' versions; FrozenBatchNorm2d alters older weights.
    state = model.state_dict()
    state.update({name: tensor for name, tensor in weights.items() if name in state})
    model.load_state_dict(state)


def _summary(misfits: dict[str, str]) -> str:
    more = f"; and {len(misfits) - 3} more" if len(misfits) > 3 else ""
    return "; ".join(list(misfits.values())[:3]) + more
