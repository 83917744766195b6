"""When to save and when to evaluate. These run on every rank, and decide by rank 0's clock."""

import copy
import logging
import statistics
from collections.abc import Mapping, Sequence

import numpy as np
from detectron2.engine import HookBase
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils.events import EventWriter
from torch import nn

from ..checkpoint.files import Checkpoint
from ..checkpoint.weights import load_all_weights
from .distributed.ranks import on_main
from .scoring import report_subject, score_with, write_reports

logger = logging.getLogger(__name__)


class _Budget:
    """Spaces a chore so that it takes at most `share` of the time, and `seconds` lie between."""

    def __init__(self, now: float, seconds: float, share: float) -> None:
        self._seconds, self._share = seconds, share
        self.due = now + seconds

    def spend(self, began: float, ended: float) -> None:
        self.due = ended + max(self._seconds, (ended - began) / self._share)


class Saving(HookBase):
    """Every `period` steps, every two minutes where that is cheap, and at the end."""

    def __init__(self, period: int) -> None:
        self._period = period

    def before_train(self) -> None:
        self._budget = _Budget(self.trainer.now, seconds=120, share=0.005)

    def after_step(self) -> None:
        trainer = self.trainer
        periodic = self._period > 0 and trainer.steps % self._period == 0
        if (periodic or trainer.now >= self._budget.due) and trainer.steps < trainer.max_iter:
            trainer.progress.read()
            began = trainer.read_clock()
            trainer.checkpointer.save()
            self._budget.spend(began, trainer.read_clock())


class Evaluation(HookBase):
    """Scores the model every `period` steps and at the end, and keeps the best.

    A negative period means at each tenth of the run, as far as that takes under 5% of its time,
    and saving the best under 1%.
    """

    def __init__(self, period: int) -> None:
        self._period = period

    def before_train(self) -> None:
        self._budget = _Budget(self.trainer.now, seconds=30, share=0.05)
        self._save_budget = _Budget(self.trainer.now, seconds=0, share=0.01)
        self._best = self._earlier_best()

    def after_step(self) -> None:
        trainer = self.trainer
        if self._period < 0:
            at_tenth = trainer.steps * 10 % trainer.max_iter < 10
            due = at_tenth and trainer.now >= max(self._budget.due, self._save_budget.due)
        else:
            due = self._period > 0 and trainer.steps % self._period == 0
        if due and trainer.steps < trainer.max_iter and not trainer.stop_signal:
            trainer.progress.read()
            began = trainer.read_clock()
            self._evaluate()
            self._budget.spend(began, trainer.read_clock())
            trainer.progress.restart_timer()

    def after_train(self) -> None:
        """The report is on the model that users ship, which is the best and not always the last."""
        trainer = self.trainer
        if not trainer.finished:
            return
        self._evaluate(report=report_subject(trainer.folder.best, trainer.steps, picked=True))
        best = on_main(trainer.folder.read_best)
        if best and best.steps != trainer.steps:
            logger.info("Scoring %s again, for the report", trainer.folder.best)
            subject = report_subject(trainer.folder.best, best.steps, picked=True)
            write_reports(trainer.cfg, self._model_of(best), trainer.data, subject)

    def _earlier_best(self) -> float | None:
        """Its score on today's validation images, so that later ones can be compared with it."""
        trainer = self.trainer
        best = on_main(trainer.folder.read_best)
        held_out = trainer.data.history.held_out["pixels"]
        if best and best.history and not np.array_equal(best.history.held_out["pixels"], held_out):
            results = score_with(trainer, trainer.cfg, self._model_of(best), trainer.data)
            return on_main(lambda: _mean_iou(flatten_results_dict(results or {})))
        return best.score if best else None

    def _model_of(self, checkpoint: Checkpoint) -> nn.Module:
        model = copy.deepcopy(self.trainer.model)
        load_all_weights(model, checkpoint)
        return model

    def _evaluate(self, report: str = "") -> None:
        trainer = self.trainer
        model = trainer.step.shipped_model()
        trainer.results = score_with(trainer, trainer.cfg, model, trainer.data, report)
        trainer.model.train()
        scalars = flatten_results_dict(trainer.results or {})
        trainer.storage.put_scalars(**scalars, smoothing_hint=False)
        score = on_main(lambda: _mean_iou(scalars))
        if score is not None and (self._best is None or score > self._best):
            self._best = score
            began = trainer.read_clock()
            trainer.checkpointer.save(trainer.folder.best.stem, score=score)
            self._save_budget.spend(began, trainer.read_clock())
            logger.info("mIoU %.2f is the best so far: saved %s", score, trainer.folder.best)
        elif score is not None:
            logger.info("mIoU %.2f; %s keeps its %.2f", score, trainer.folder.best, self._best)


def _mean_iou(scalars: Mapping[str, float]) -> float | None:
    scores = [value for name, value in scalars.items() if name.endswith("sem_seg/mIoU")]
    return statistics.fmean(scores) if scores else None


class Writing(HookBase):
    """Hands new values to Detectron2's writers, whenever there are some."""

    _writers: Sequence[EventWriter] = ()

    def before_train(self) -> None:
        self._writers = self.trainer.build_writers()

    def after_step(self) -> None:
        _, iteration = self.trainer.storage.latest().get("total_loss", (None, None))
        if iteration == self.trainer.iter:
            for writer in self._writers:
                writer.write()

    def after_train(self) -> None:
        for writer in self._writers:
            writer.write()
            writer.close()
