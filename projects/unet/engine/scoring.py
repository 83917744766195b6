"""Scoring a model on DATASETS.TEST, during a run or for --eval-only."""

import json
import logging
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, print_csv_format, verify_results
from detectron2.utils import comm
from torch import nn

from ..checkpoint.files import Checkpoint, read_checkpoint
from ..checkpoint.folder import RunFolder
from ..checkpoint.weights import load_all_weights
from ..data.catalog import enter_in_catalogs
from ..data.dataset import Data, Dataset
from ..data.opening import prepare_data
from ..errors import UserError
from ..evaluation.evaluator import UnetEvaluator
from ..evaluation.loop import evaluate_dataset
from ..inference.runtimes.pytorch.segmenter import Segmenter
from ..io.sealed import marked_path
from .distributed.ranks import on_main
from .handover import takes
from .run.config_file import prepare_config
from .run.lineage import history_of, root_of
from .run.logs import close_log_file, open_log_file, start_log
from .run.normalisation import normalise_as_saved
from .run.start import require_same_network

logger = logging.getLogger(__name__)


def score(
    cfg: CfgNode,
    model: nn.Module,
    datasets: Sequence[Dataset],
    evaluators: Sequence[DatasetEvaluator],
    report: str = "",
) -> dict[str, Any]:
    """Results as Detectron2 nests them: by data set when there are several.

    With `report`, a sentence on what model this is, each data set also gets its page.
    """
    results = {}
    curves = Path(cfg.OUTPUT_DIR, "metrics.json")
    if not curves.exists() and cfg.MODEL.WEIGHTS:
        curves = Path(cfg.MODEL.WEIGHTS).parent / "metrics.json"
    for index, (dataset, evaluator) in enumerate(zip(datasets, evaluators, strict=True)):
        page = Path(cfg.OUTPUT_DIR, f"report-{index + 1}.html" if index else "report.html")
        path = marked_path(page, b"<title>Evaluation of ") if report else None
        segmenter = Segmenter.from_config(cfg, model, dataset.info)
        scores = evaluate_dataset(segmenter, dataset, evaluator, path, curves, report)
        results[dataset.name] = scores
        if comm.is_main_process():
            logger.info("Evaluation results for %s in csv format:", dataset.name)
            print_csv_format(scores)
    return next(iter(results.values())) if len(results) == 1 else results


def score_with(
    trainer_class: Any, cfg: CfgNode, model: nn.Module, data: Data, report: str = ""
) -> dict[str, Any]:
    """Score by the class's `test`. An override with Detectron2's signature takes no `report`."""
    enter_in_catalogs(data)
    if takes(trainer_class.test, "datasets"):
        return trainer_class.test(cfg, model, datasets=data.test, report=report)
    if report:
        write_reports(cfg, model, data, report)
    return trainer_class.test(cfg, model)


def write_reports(cfg: CfgNode, model: nn.Module, data: Data, subject: str) -> None:
    score(cfg, model, data.test, [UnetEvaluator(dataset) for dataset in data.test], subject)


def report_subject(path: Path, steps: int, picked: bool) -> str:
    """The report's sentence on its model. `picked`: chosen by its score on the same images."""
    words = f"The model is {path.name}" + (f", after {steps:,} steps." if steps else ".")
    return words + " It was picked as the best on this split, which flatters it a little." * picked


def _was_picked_on(data: Data, checkpoint: Checkpoint) -> bool:
    history = checkpoint.history
    known = not history or any(history.knows(d.fingerprints).any() for d in data.test)
    return checkpoint.score is not None and known


def score_saved_model(trainer_class: Any, cfg: CfgNode) -> dict[str, Any]:
    start_log()
    try:
        cfg = prepare_config(cfg)
        weights, folder = cfg.MODEL.WEIGHTS, RunFolder(cfg.OUTPUT_DIR)
        checkpoint = on_main(lambda: read_checkpoint(weights) if weights else folder.newest())
        if not checkpoint:
            raise UserError(
                f"There is no model to evaluate: {cfg.OUTPUT_DIR} has no checkpoint, and "
                "MODEL.WEIGHTS is not set."
            )
        path = checkpoint.path
        data = _open_test_data(cfg, checkpoint)
        _adopt_training_scale(cfg, checkpoint)
        model = trainer_class.build_model(cfg)
        normalise_as_saved(cfg, model, checkpoint)
        load_all_weights(model, checkpoint)
        require_same_network(cfg, checkpoint)
        logger.info("Evaluating %s", path)
        cfg.MODEL.WEIGHTS = str(path)
        cfg.OUTPUT_DIR = on_main(lambda: _open_evaluation_folder(cfg.OUTPUT_DIR))
        subject = report_subject(path, checkpoint.steps, _was_picked_on(data, checkpoint))
        results = score_with(trainer_class, cfg, model.eval(), data, subject)
        file = Path(cfg.OUTPUT_DIR, "results.json")
        on_main(lambda: file.write_text(json.dumps(results, indent=2, default=float) + "\n"))
    finally:
        close_log_file()
    if comm.is_main_process():
        verify_results(cfg, results)
    return results


def _adopt_training_scale(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    if checkpoint.info:
        saved = checkpoint.config["INPUT"]
        keys = "SCALE_FACTOR", "MIN_SIZE_TRAIN", "MAX_SIZE_TRAIN"
        cfg.INPUT.update({key: saved[key] for key in keys})
        cfg.INPUT.LETTERBOX = cfg.INPUT.LETTERBOX or saved["LETTERBOX"]


def _open_test_data(cfg: CfgNode, checkpoint: Checkpoint) -> Data:
    """Read DATASETS.TEST as the model's own data was read, leaving out what it was trained on."""
    info = checkpoint.info
    if not cfg.DATASETS.TEST:  # The training data brings its validation split.
        cfg.DATASETS.TRAIN = tuple(filter(root_of, cfg.DATASETS.TRAIN))
    elif info:  # The training data itself, where it still lies, also shows near-duplicates.
        saved = checkpoint.config["DATASETS"]["TRAIN"]
        cfg.DATASETS.TRAIN = tuple(name for name in saved if root_of(name) in info.trained_on)
    if cfg.DATASETS.TRAIN or cfg.DATASETS.TEST:
        data = prepare_data(cfg, info, history=history_of(checkpoint, cfg))
    if not cfg.DATASETS.TEST:
        raise UserError("There is nothing to score: give --data, or set DATASETS.TEST.")
    return data


def _open_evaluation_folder(output_dir: str) -> str:
    parent = Path(output_dir, "evaluations")
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
    folder.chmod(parent.stat().st_mode)  # mkdtemp makes it private.
    open_log_file(folder)
    return str(folder)
