"""The plan of `unet train`, and its file in OUTPUT_DIR."""

import logging
from pathlib import Path

from detectron2.config import CfgNode

from ..checkpoint.folder import RunFolder
from ..config.files import load_config, merge_file
from ..config.options import Options
from ..data.dataset import Data
from ..engine.distributed.launch import find_processes
from ..engine.run.config_file import set_up_torch
from ..engine.run.lineage import open_training_data, peek_ancestor
from ..errors import UserError
from ..io.sealed import is_replaceable, replaceable_path, write_sealed
from .deadline import Deadline
from .planner import plan_config, plan_length

logger = logging.getLogger(__name__)

_WHOLE, _LENGTH = "run's plan", "run's length"


def apply_plan(
    cfg: CfgNode, given: CfgNode, options: Options
) -> tuple[Data | None, Deadline | None]:
    """Merge a plan into `cfg`. It is made for `given`, which has --data and the overrides too."""
    folder = RunFolder(given.OUTPUT_DIR)
    path = folder.path / "plan.yaml"
    if options.resume and (newest := folder.newest()):  # Planning again would give another length.
        if not path.exists() or not newest.config:
            raise UserError(
                f"The run in {folder.path} was not planned: resume it without --minutes."
            )
        cfg.SOLVER.MAX_ITER = newest.config["SOLVER"]["MAX_ITER"]
        return None, None
    if not given.DATASETS.TRAIN:
        raise UserError("--minutes plans for a data set: name it with --data.")
    folder.require_unused()
    processes = find_processes(*options.group, given.MODEL.DEVICE)
    set_up_torch(given)
    data = open_training_data(given, peek_ancestor(given), options.unlabelled or "")
    if options.resume and not options.config_file and _is_edited_for(path, given, options.minutes):
        logger.info("Following the edited plan, %s", path)
        merge_file(cfg, path)
        return None, None

    folder.lock()
    try:
        if options.config_file and options.minutes:
            kind, plan = _LENGTH, plan_length(given, data, options.minutes, processes)
        else:
            wishes = options.minutes, processes, options.opts, options.teaches
            kind, plan = _WHOLE, plan_config(given, data, *wishes)
        path = replaceable_path(path, kind)
        write_sealed(path, kind, plan.as_yaml())
    finally:
        folder.unlock()
    logger.info("Wrote the plan, with a reason for each choice, to %s", path)
    merge_file(cfg, path)
    left_out = data.unlabelled and not (cfg.DATASETS.UNLABELLED or given.DATASETS.UNLABELLED)
    return None if left_out else data, Deadline(plan, path, kind)


def _is_edited_for(path: Path, given: CfgNode, minutes: float | None) -> bool:
    """Whether `path` is the user's version of a plan for this data and, if given, this time."""
    if is_replaceable(path, _WHOLE) or not path.is_file():
        return False
    title = f"# Planned for {minutes:g} minutes" if minutes else "# Planned for"
    if not path.read_bytes().startswith(title.encode()):
        return False
    return load_config(path).DATASETS.TRAIN == given.DATASETS.TRAIN
