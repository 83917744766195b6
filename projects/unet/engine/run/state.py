"""The optimizer's and the schedule's state, to and from a checkpoint."""

import warnings
from pathlib import Path
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ...errors import UserError


def optimizer_state(model: nn.Module, optimizer: Optimizer) -> dict[str, Any]:
    """By parameter name and without rates or decays, so that those can change on resume."""
    state = optimizer.state_dict()["state"]
    names = _parameter_names(model, optimizer)
    return {
        "kind": type(optimizer).__name__,
        "state": {name: state.get(index, {}) for index, name in enumerate(names)},
    }


def load_optimizer_state(
    model: nn.Module, optimizer: Optimizer, saved: dict[str, Any], source: Path
) -> None:
    names, kind = _parameter_names(model, optimizer), type(optimizer).__name__
    advice = "To change that, start from its weights alone, in a new OUTPUT_DIR."
    if saved["kind"] != kind:
        raise UserError(f"{source} was trained with {saved['kind']}, not {kind}. {advice}")
    if set(names) != set(saved["state"]):
        raise UserError(f"{source} was trained with other layers frozen. {advice}")
    state = {index: saved["state"][name] for index, name in enumerate(names)}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def _parameter_names(model: nn.Module, optimizer: Optimizer) -> list[str]:
    names = {parameter: name for name, parameter in model.named_parameters()}
    return [names[parameter] for group in optimizer.param_groups for parameter in group["params"]]


def advance(scheduler: LRScheduler, steps: int) -> None:
    """Step a schedule. Replaying it on resume needs no saved state, and follows the new config."""
    with warnings.catch_warnings():
        # The scheduler cannot see the optimizer steps of an earlier process or of a CUDA graph.
        warnings.filterwarnings("ignore", r".*optimizer\.step\(\)")
        for _ in range(steps):
            scheduler.step()


def current_lr(optimizer: Optimizer) -> float:
    """The highest rate, which is BASE_LR's unless BIAS_LR_FACTOR is above 1."""
    return max(group["lr"] for group in optimizer.param_groups)
