"""A run's config: made ready for use, and written into its folder."""

import json
import logging
from pathlib import Path

import torch
from detectron2.config import CfgNode

from ...checkpoint.folder import RunFolder
from ...config.check import check_config
from ...devices import best_device, unused_gpu_notice
from ...io.sealed import replaceable_path, write_sealed
from ...metadata.settings import test_size

logger = logging.getLogger(__name__)

_HEADER = "# Written by detectron2-unet: every setting of the run in this folder.\n"
_RESULT = "# The model that it trains: "
_KIND = "config"


def prepare_config(cfg: CfgNode) -> CfgNode:
    """A checked copy to write into, with PyTorch set up as it asks."""
    set_up_torch(cfg)
    if notice := unused_gpu_notice():
        logger.warning(notice)
    cfg = cfg.clone()
    cfg.defrost()
    return cfg


def set_up_torch(cfg: CfgNode) -> None:
    """Check the config, and give PyTorch its device and precision."""
    check_config(cfg)
    if cfg.MODEL.DEVICE.startswith("cuda:"):  # Streams and graphs belong to the current device.
        torch.cuda.set_device(cfg.MODEL.DEVICE)
    if cfg.FLOAT32_PRECISION:
        torch.set_float32_matmul_precision(cfg.FLOAT32_PRECISION)


def write_run_config(cfg: CfgNode, folder: RunFolder) -> None:
    """Write config.yaml, with nothing left for the stock DefaultPredictor to get wrong."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.pop("LAZY", None)
    cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST = test_size(cfg)
    cfg.MODEL.WEIGHTS = str(folder.final.absolute())
    if best_device() == cfg.MODEL.DEVICE:
        del cfg.MODEL["DEVICE"]  # Another machine then picks its own.
    path = replaceable_path(folder.path / "config.yaml", _KIND)
    if path.name != "config.yaml":
        logger.info("Keeping your config.yaml; the run's full config is %s", path)
    write_sealed(path, _KIND, f"{_HEADER}{_RESULT}{json.dumps(cfg.MODEL.WEIGHTS)}\n{cfg.dump()}")


def is_own_result(path: Path, weights: str) -> bool:
    """Whether `path` is a run's config, and `weights` still its result and not a user's edit."""
    text = path.read_text("utf-8", "replace")
    unchanged = _RESULT + json.dumps(weights) in text or _RESULT not in text
    return text.startswith(_HEADER) and weights.endswith("model_final.pth") and unchanged
