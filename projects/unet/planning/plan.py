"""From a data set, this machine and a time budget to a commented YAML config."""

import json
import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode

from ..checkpoint import apply_overrides, flatten, merge_values, read_checkpoint
from ..data import Data, prepare_data
from ..errors import UserError
from ..modeling.encoder import TimmEncoder
from .deadline import LEAST_STEPS
from .rules import ENCODER, Choice, choose_network, choose_recipe
from .statistics import measure
from .timing import evaluation_seconds, step_seconds

logger = logging.getLogger(__name__)

DEFAULT_MINUTES = 10.0
HEADER = "# Planned for"
_NETWORK_KEYS = (
    "MODEL.BACKBONE.",
    *(
        f"MODEL.SEM_SEG_HEAD.{key}"
        for key in ("NAME", "IN_FEATURES", "AUX_FEATURES", "KERNEL_SIZE")
    ),
)


class Plan(NamedTuple):
    yaml: str
    end: float  # By time.monotonic: when the steps should be over, if they start now


def plan_config(
    cfg: CfgNode, minutes: float | None, opts: Sequence[str] = (), trains_now: bool = True
) -> Plan:
    """A whole recipe for `cfg`'s DATASETS.TRAIN.

    `opts` are the user's overrides, which the plan fits around. With `trains_now`, the time that
    planning takes counts toward the budget.
    """
    minutes, cfg = minutes or DEFAULT_MINUTES, cfg.clone()
    data = prepare_data(cfg, quiet=trains_now)
    began = time.monotonic()
    assert data.train
    logger.info("Planning a run of %g minutes ...", minutes)
    statistics = measure(data.train)
    own_network = any(key.startswith(_NETWORK_KEYS) for key in opts[::2])
    if own_network or cfg.MODEL.WEIGHTS:
        pretrained = bool(cfg.MODEL.BACKBONE.ENCODER or cfg.MODEL.WEIGHTS)
    else:
        pretrained = _can_download_encoder()

    def choices(work: float) -> list[Choice]:
        network = _saved_network(cfg.MODEL.WEIGHTS)
        if not network and not own_network:
            network = choose_network(statistics, work, pretrained)
        return [*network, *choose_recipe(statistics, work, pretrained)]

    lightest = _applied(cfg, choices(work=0), opts)
    pixels = lightest.SOLVER.IMS_PER_BATCH * math.prod(lightest.INPUT.CROP.SIZE)
    chosen = choices(work=60 * minutes * pixels / step_seconds(lightest, window=0.5)[0])
    length, end = _length(_applied(cfg, chosen, opts), data, minutes, began if trains_now else None)
    names = Choice("DATASETS.TRAIN", list(cfg.DATASETS.TRAIN), f"{statistics.images} images")
    scored = Choice("DATASETS.TEST", list(cfg.DATASETS.TEST), "")
    return Plan(_as_yaml([names, scored, *chosen, length], minutes, cfg.MODEL.DEVICE), end)


def plan_length(cfg: CfgNode, minutes: float) -> Plan:
    """A plan that only fits the length of the user's own config to the budget."""
    cfg = cfg.clone()
    data = prepare_data(cfg, quiet=True)
    length, end = _length(cfg, data, minutes, time.monotonic())
    return Plan(_as_yaml([length], minutes, cfg.MODEL.DEVICE), end)


def _length(cfg: CfgNode, data: Data, minutes: float, began: float | None) -> tuple[Choice, float]:
    budget = 60 * minutes
    window = min(max(budget / 60, 0.5), 5)
    on_the_way, last = evaluation_seconds(cfg, data, budget)

    def end() -> float:
        return (began or time.monotonic()) + budget - last

    def fitting(seconds: float) -> int:
        return int((end() - time.monotonic() - on_the_way) / seconds)

    seconds, compiles_from = step_seconds(cfg, window)
    steps = fitting(seconds)
    if steps >= compiles_from:  # The run will find this compilation in PyTorch's cache.
        seconds, _ = step_seconds(cfg, window, steps)
        steps = max(fitting(seconds), math.ceil(compiles_from))
    if steps < LEAST_STEPS:
        logger.warning("%g minutes is too short here; planning %d steps.", minutes, LEAST_STEPS)
    reason = f"A step took {1000 * seconds:.3g} ms here"
    return Choice("SOLVER.MAX_ITER", max(steps, LEAST_STEPS), reason), end()


def _can_download_encoder() -> bool:
    try:
        TimmEncoder(ENCODER, in_channels=3, depth=2, pretrained=True).load_published_weights()
    except UserError:
        logger.warning("%s could not be downloaded: planning with no pretrained encoder.", ENCODER)
        return False
    return True


def _saved_network(weights: str) -> list[Choice]:
    """The network of the checkpoint that is to be fine-tuned."""
    saved = flatten(read_checkpoint(weights).get("config", {})) if weights else {}
    reason = f"As in {json.dumps(Path(weights).name)}"
    return [Choice(k, value, reason) for k, value in saved.items() if k.startswith(_NETWORK_KEYS)]


def _applied(cfg: CfgNode, choices: list[Choice], opts: Sequence[str]) -> CfgNode:
    planned = cfg.clone()
    merge_values(planned, {key: value for key, value, _ in choices}, "the plan")
    apply_overrides(planned, opts)
    return planned


def _as_yaml(choices: list[Choice], minutes: float, device: str) -> str:
    lines = [f"{HEADER} {minutes:g} minutes on one {device} device of the planning machine."]
    opened: list[str] = []
    for key, value, reason in sorted(choices, key=lambda choice: choice.key.split(".")[:-1]):
        *groups, name = key.split(".")
        for depth, group in enumerate(groups):
            if groups[: depth + 1] != opened[: depth + 1]:
                lines.append(f"{'  ' * depth}{group}:")
        opened = groups
        # Class names may hold line breaks.
        comment = f"  # {' '.join(reason.split())}" if reason else ""
        lines.append(
            f"{'  ' * len(groups)}{name}: {json.dumps(value, ensure_ascii=False)}{comment}"
        )
    return "\n".join(lines) + "\n"
