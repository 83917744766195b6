"""Keeps a planned run to its time, since a few seconds of timing foretell minutes only roughly."""

import logging
import math
import re
from pathlib import Path

from detectron2.engine import HookBase

from ..checkpoint import write_atomically
from ..engine.ranks import on_main

logger = logging.getLogger(__name__)

LEAST_STEPS = 20
_LAST_SHARE = 0.9  # Of the run. What follows is left for the rate to die down in.
_TOLERANCE = 0.02


class Deadline(HookBase):
    """At each twentieth of the run, refits its length to end at `end` by rank 0's clock."""

    def __init__(self, end: float, plan: Path) -> None:
        self._end, self._plan = end, plan

    def after_step(self) -> None:
        trainer = self.trainer
        steps, length = trainer.steps, trainer.max_iter
        if steps == 1:  # Its setting up says nothing of the others.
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
        line = f"MAX_ITER: {steps}  # Fitted to the pace of the run".encode()
        if self._plan.exists():
            write_atomically(self._plan, re.sub(rb"MAX_ITER: .*", line, self._plan.read_bytes()))
