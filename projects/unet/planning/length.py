"""How many steps fit the budget, beside the caching and the evaluations."""

import logging
import math
import time

from detectron2.config import CfgNode

from ..data.dataset import Data
from . import timing
from .deadline import LEAST_STEPS
from .plan import Choice, Plan

logger = logging.getLogger(__name__)

_PERIODIC_SHARE = 0.01  # Of the budget: the most that one evaluation before the last may take


def fit_length(
    title: str, cfg: CfgNode, data: Data, minutes: float, began: float | None, whole: bool
) -> Plan:
    """The budget counts from `began`, or else from the return.

    `cfg` holds one device's share of the batch. A `whole` plan may also turn evaluations off.
    """
    budget, choices = 60 * minutes, []
    window = min(max(budget / 200, 0.5), 5)
    scoring = timing.scoring_seconds(cfg, data)
    periodic = min(9 * scoring.once, budget // 30 * scoring.once, scoring.once + 0.05 * budget)
    if whole and scoring.once > _PERIODIC_SHARE * budget:
        reason = f"At the end only, as it takes about {scoring.once:.0f} seconds"
        periodic, choices = 0, [Choice("TEST.EVAL_PERIOD", 0, reason)]

    def end() -> float:
        return (began or time.monotonic()) + budget - scoring.once - scoring.report

    def fitting(seconds: float) -> int:
        others = periodic + timing.preparing_seconds(cfg, seconds)
        return int((end() - time.monotonic() - others) / seconds)

    seconds, compiles_from = timing.step_seconds(cfg, data, window)
    steps = fitting(seconds)
    if steps >= compiles_from:  # The run will find this compilation in PyTorch's cache.
        seconds, _ = timing.step_seconds(cfg, data, window, steps)
        steps = max(fitting(seconds), math.ceil(compiles_from))
    if steps < LEAST_STEPS:
        logger.warning("%g minutes is too short here; planning %d steps.", minutes, LEAST_STEPS)
    reason = f"A step took {1000 * seconds:.3g} ms here"
    choices.append(Choice("SOLVER.MAX_ITER", max(steps, LEAST_STEPS), reason))
    height, width = scoring.size
    speed = f"Predicting a {width}x{height} image takes about {1000 * scoring.image:,.0f} ms there."
    return Plan([title, speed], choices, end())
