"""Keeps a planned run to its time, since a few timed steps predict a long run only roughly."""

import logging
import math
from pathlib import Path

from detectron2.engine import HookBase

from ..engine.distributed.ranks import on_main
from ..io.sealed import is_replaceable, write_sealed
from .plan import Choice, Plan

logger = logging.getLogger(__name__)

LEAST_STEPS = 20
_LAST_SHARE = 0.9  # Of the run. The rest is left for the learning rate to decay.
_TOLERANCE = 0.02


class Deadline(HookBase):
    """At each twentieth of the run, refits its length to the plan's end by rank 0's clock.

    The plan's file, a `kind` at `path`, gets the new length unless it has been edited.
    """

    def __init__(self, plan: Plan, path: Path, kind: str) -> None:
        self._end, self._plan, self._path, self._kind = plan.end, plan, path, kind

    def after_step(self) -> None:
        trainer = self.trainer
        steps, length = trainer.steps, trainer.max_iter
        if steps == 1:  # The first step includes setting up, so the pace is measured after it.
            self._began = trainer.now
        if steps * 20 % length >= 20 or not max(length / 10, 5) <= steps <= _LAST_SHARE * length:
            return
        fitting = steps + (steps - 1) * (self._end - trainer.now) / (trainer.now - self._began)
        fitting = math.ceil(max(fitting, steps / _LAST_SHARE, LEAST_STEPS))
        if abs(fitting - length) > _TOLERANCE * length:
            logger.info("At this pace, the time allows %d steps.", fitting)
            on_main(lambda: self._record(fitting))
            trainer.set_length(fitting)

    def _record(self, steps: int) -> None:
        length = Choice("SOLVER.MAX_ITER", steps, "Fitted to the pace of the run")
        if is_replaceable(self._path, self._kind):
            write_sealed(self._path, self._kind, self._plan.with_choice(length).as_yaml())
