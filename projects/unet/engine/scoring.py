"""Scoring a model on DATASETS.TEST, during a run or for --eval-only."""

import json
import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, print_csv_format, verify_results
from detectron2.utils import comm
from torch import nn

from ..checkpoint import Checkpoint, RunFolder, load_all_weights, read_checkpoint
from ..data import DataInfo, Dataset, prepare_data
from ..data.sources import open_source, parse_name
from ..errors import UserError
from ..evaluation import evaluate_dataset
from ..inference import Segmenter
from .config_file import prepare_config
from .logs import close_log_file, open_log_file, start_log
from .ranks import on_main
from .start import require_same_network

logger = logging.getLogger(__name__)


def with_report(cfg: CfgNode) -> CfgNode:
    """A copy that asks for the report. It travels in the config so `test` keeps its signature."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.TEST.REPORT = True
    return cfg


def score(
    cfg: CfgNode,
    model: nn.Module,
    datasets: Sequence[Dataset],
    evaluators: Sequence[DatasetEvaluator],
) -> dict[str, Any]:
    """Results as Detectron2 nests them: by data set when there are several."""
    results = {}
    curves = Path(cfg.OUTPUT_DIR, "metrics.json")
    if not curves.exists() and cfg.MODEL.WEIGHTS:
        curves = Path(cfg.MODEL.WEIGHTS).parent / "metrics.json"
    for index, (dataset, evaluator) in enumerate(zip(datasets, evaluators, strict=True)):
        name = f"report-{index + 1}.html" if index else "report.html"
        report = Path(cfg.OUTPUT_DIR, name) if cfg.TEST.get("REPORT") else None
        results[dataset.name] = evaluate_dataset(
            Segmenter.from_config(cfg, model, dataset.info),
            dataset,
            evaluator,
            report=report,
            metrics_file=curves if curves.exists() else None,
        )
        if comm.is_main_process():
            logger.info("Evaluation results for %s in csv format:", dataset.name)
            print_csv_format(results[dataset.name])
    return next(iter(results.values())) if len(results) == 1 else results


def score_saved_model(
    cfg: CfgNode,
    build_model: Callable[[CfgNode], nn.Module],
    test: Callable[[CfgNode, nn.Module], dict[str, Any]],
) -> dict[str, Any]:
    start_log()
    try:
        cfg = prepare_config(cfg)
        path, checkpoint = on_main(lambda: _find_model(cfg))
        _open_test_data(cfg, checkpoint)
        _adopt_training_scale(cfg, checkpoint)
        model = build_model(cfg)
        load_all_weights(model, checkpoint["model"], path)
        require_same_network(cfg, checkpoint, path)
        logger.info("Evaluating %s", path)
        cfg.MODEL.WEIGHTS = str(path)
        cfg.OUTPUT_DIR = on_main(lambda: _open_evaluation_folder(cfg.OUTPUT_DIR))
        results = test(with_report(cfg), model.eval())
        on_main(lambda: _write_results(cfg.OUTPUT_DIR, results))
    finally:
        close_log_file()
    if comm.is_main_process():
        verify_results(cfg, results)
    return results


def _adopt_training_scale(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    if "format_version" in checkpoint:
        saved = checkpoint["config"]["INPUT"]
        cfg.INPUT.update({key: saved[key] for key in ("MIN_SIZE_TRAIN", "MAX_SIZE_TRAIN")})
        cfg.INPUT.LETTERBOX = cfg.INPUT.LETTERBOX or saved["LETTERBOX"]


def _find_model(cfg: CfgNode) -> tuple[Path, Checkpoint]:
    """MODEL.WEIGHTS, or else the newest checkpoint in OUTPUT_DIR."""
    if cfg.MODEL.WEIGHTS:
        return Path(cfg.MODEL.WEIGHTS), read_checkpoint(cfg.MODEL.WEIGHTS)
    newest = RunFolder(cfg.OUTPUT_DIR).newest()
    if newest is None:
        raise UserError(
            f"There is no model to evaluate: {cfg.OUTPUT_DIR} has no checkpoint, and "
            "MODEL.WEIGHTS is not set."
        )
    return newest


def _open_test_data(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    """Read DATASETS.TEST as the model's own data was read, leaving out what it was trained on."""
    ours = "format_version" in checkpoint
    trained_on = cfg.DATASETS.TRAIN
    if ours and cfg.DATASETS.TEST:  # After a run with --data, the config names other data.
        saved = checkpoint["config"]["DATASETS"]["TRAIN"]
        if not trained_on or all(map(_is_here, saved)):
            trained_on = saved
    cfg.DATASETS.TRAIN = tuple(filter(_is_here, trained_on))
    if missing := [name for name in trained_on if name not in cfg.DATASETS.TRAIN]:
        logger.warning(
            "The training data %s is not here, so its images cannot be kept out of the score.",
            ", ".join(missing),
        )
    if cfg.DATASETS.TRAIN or cfg.DATASETS.TEST:
        prepare_data(cfg, DataInfo.from_dict(checkpoint["data"]) if ours else None)
    if not cfg.DATASETS.TEST:
        raise UserError("There is nothing to score: give --data, or set DATASETS.TEST.")


def _is_here(name: str) -> bool:
    try:
        open_source(parse_name(name)[0])
    except UserError:
        return False
    return True


def _open_evaluation_folder(output_dir: str) -> str:
    parent = Path(output_dir, "evaluations")
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
    folder.chmod(parent.stat().st_mode)  # mkdtemp makes it private.
    open_log_file(folder)
    return str(folder)


def _write_results(folder: str, results: dict[str, Any]) -> None:
    Path(folder, "results.json").write_text(json.dumps(results, indent=2, default=float) + "\n")
