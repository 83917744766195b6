"""The plan of `unet train`, and its file in OUTPUT_DIR."""

import logging
from argparse import Namespace
from pathlib import Path

from detectron2.config import CfgNode

from ..checkpoint import RunFolder
from ..data import prepare_data
from ..engine.config_file import load_config, merge_file
from ..engine.launch import Processes
from ..engine.own_files import is_replaceable, replaceable_path, write_sealed
from ..errors import UserError
from ..planning import Deadline, plan_config, plan_length

logger = logging.getLogger(__name__)

_WHOLE, _LENGTH = "run's plan", "run's length"


def apply_plan(
    cfg: CfgNode, given: CfgNode, args: Namespace, processes: Processes
) -> Deadline | None:
    """Merge a plan into `cfg`. It is made for `given`, which has --data and the overrides too."""
    folder = RunFolder(given.OUTPUT_DIR)
    path = folder.path / "plan.yaml"
    if args.resume and (newest := folder.newest()):  # Planning again would give another length.
        if not path.exists() or "config" not in newest[1]:
            raise UserError(
                f"The run in {folder.path} was not planned: resume it without --minutes."
            )
        cfg.SOLVER.MAX_ITER = newest[1]["config"]["SOLVER"]["MAX_ITER"]
        return None
    if not given.DATASETS.TRAIN:
        raise UserError("--minutes plans for a data set: name it with --data.")
    folder.require_unused()
    if args.resume and not args.config_file and _is_edited_for(path, given, args.minutes):
        logger.info("Following the edited plan, %s", path)
        merge_file(cfg, path)
        return None

    folder.lock()
    try:
        if args.config_file:
            kind, plan = _LENGTH, plan_length(given, args.minutes, processes)
        else:
            kind, plan = _WHOLE, plan_config(given, args.minutes, processes, args.opts)
        path = replaceable_path(path, kind)
        write_sealed(path, kind, plan.as_yaml())
    finally:
        folder.unlock()
    logger.info("Wrote the plan, with a reason for each choice, to %s", path)
    merge_file(cfg, path)
    return Deadline(plan, path, kind)


def _is_edited_for(path: Path, given: CfgNode, minutes: float | None) -> bool:
    """Whether `path` is the user's version of a plan for this data and, if given, this time."""
    if is_replaceable(path, _WHOLE) or not path.is_file():
        return False
    title = f"# Planned for {minutes:g} minutes" if minutes else "# Planned for"
    if not path.read_bytes().startswith(title.encode()):
        return False
    opened = given.clone()
    prepare_data(opened, quiet=True)
    return load_config(path).DATASETS.TRAIN == opened.DATASETS.TRAIN
