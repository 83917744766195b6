"""Losses, speed and time left. Reading them waits for the device, so it is done seldom."""

import logging
import math
import statistics
import time
from collections import deque
from datetime import timedelta

from detectron2.engine import HookBase

from ...errors import UserError

logger = logging.getLogger(__name__)

_PERIOD = 20  # Steps between readings, as in Detectron2
_EARLY_STEPS = 200  # After these, a fast run skips readings that are closer than _CLOSEST
_CLOSEST, _FARTHEST = 1.0, 15.0  # Seconds


class Diverged(UserError):
    def __init__(self, what: str, steps: int) -> None:
        super().__init__(
            f"Training diverged: {what} became NaN or infinite by step {steps}. No checkpoint was "
            "replaced. Lower the learning rate, or clip the gradients, and go on with --resume."
        )


class Progress(HookBase):
    def before_train(self) -> None:
        self._steps = self.trainer.steps
        self._step_seconds: deque[float] = deque(maxlen=5)
        self._began = self._read_at = self._printed_at = self.trainer.now
        self.restart_timer()

    def restart_timer(self) -> None:
        """Leave the time since the last reading, spent saving or scoring, out of the speed."""
        self._timer = time.perf_counter()

    def after_step(self) -> None:
        trainer = self.trainer
        waited = trainer.now - self._read_at
        periodic = trainer.steps % _PERIOD == 0 and (
            trainer.steps <= _EARLY_STEPS or waited >= _CLOSEST
        )
        if periodic or waited >= _FARTHEST or self._at_either_end():
            self.read()

    def read(self) -> None:
        """Record the steps since the last reading, and stop the run if any loss was not finite."""
        trainer = self.trainer
        count = trainer.steps - self._steps
        if not count:
            return
        values = trainer.step.read()
        if not math.isfinite(values["total_loss"]):
            raise Diverged("the loss", trainer.steps)
        values["lr"] = trainer.last_lr
        if self._steps > trainer.start_iter:  # The first step includes all the setting up.
            self._step_seconds.append((time.perf_counter() - self._timer) / count)
            values["time"] = self._step_seconds[-1]
            values["images_per_second"] = trainer.cfg.SOLVER.IMS_PER_BATCH / values["time"]
            steps_left = trainer.max_iter - trainer.steps
            values["eta_seconds"] = statistics.median(self._step_seconds) * steps_left
        trainer.storage.put_scalars(**values, smoothing_hint=False)
        self._steps, self._read_at = trainer.steps, trainer.now
        self.restart_timer()

        quiet_seconds = min(max((trainer.now - self._began) / 20, 5), 60)
        if trainer.now - self._printed_at >= quiet_seconds or self._at_either_end():
            self._printed_at = trainer.now
            logger.info("step %d/%d  %s", trainer.steps, trainer.max_iter, _describe(values))

    def _at_either_end(self) -> bool:
        return self.trainer.steps in (self.trainer.start_iter + 1, self.trainer.max_iter)


def _describe(values: dict[str, float]) -> str:
    parts = [f"loss {values['total_loss']:.4f}"]
    if "train_mIoU" in values:
        parts.append(f"train mIoU {values['train_mIoU']:.1f}")
    parts.append(f"lr {values['lr']:.3g}")
    if "time" in values:
        parts.append(f"{values['images_per_second']:.1f} images/s")
        parts.append(f"{timedelta(seconds=round(values['eta_seconds']))} left")
    return "  ".join(parts)
