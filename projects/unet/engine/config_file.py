"""YAML configs: reading the user's, checking it, and writing the run's own."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode

from ..checkpoint import RunFolder, apply_overrides, default_config, flatten, merge_values
from ..errors import UserError
from ..hardware import best_device, unused_gpu_notice
from ..inference import test_size
from ..shipped import shipped_folder
from .config_check import check_config
from .own_files import replaceable_path, write_sealed

logger = logging.getLogger(__name__)

_HEADER = "# Written by detectron2-unet: every setting of the run in this folder.\n"
_RESULT = "# The model that it trains: "
_KIND = "config"


def load_config(file: str | Path = "", opts: Sequence[Any] = ()) -> CfgNode:
    """The defaults, then a YAML file (a path, or a shipped config's name), then KEY VALUE pairs."""
    cfg = default_config()
    if file:
        merge_file(cfg, find_config(file))
    apply_overrides(cfg, opts)
    return cfg


def find_config(name: str | Path, beside: Path = Path()) -> Path:
    shipped = shipped_folder("configs")
    given = Path(name).expanduser()
    short = str(given).removeprefix("configs/")
    for path in (beside / given, shipped / short, shipped / f"{short}.yaml"):
        if path.is_file():
            return path
    files = sorted(shipped.glob("*.yaml")) + sorted(shipped.glob("lazy/*.py"))
    names = ", ".join(str(path.relative_to(shipped)) for path in files)
    raise UserError(f"There is no config file {beside / given}. The shipped ones are: {names}.")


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


def merge_file(cfg: CfgNode, path: Path) -> None:
    for source, values in _layers(path):
        merge_values(cfg, values, str(source))


def stated_keys(path: Path) -> set[str]:
    """The keys that a file and its bases set. A dump of a whole config chooses none of them."""
    keys = {key for _, values in _layers(path) for key in flatten(values)}
    return set() if "MODEL.ROI_HEADS.NAME" in keys else keys


def _layers(path: Path, children: tuple[Path, ...] = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each _BASE_ and then the file, with its values."""
    if path.resolve() in children:
        raise UserError(f"{path} is its own _BASE_.")
    values = _read_yaml(path)
    bases = values.pop("_BASE_", [])
    for base in bases if isinstance(bases, list) else [bases]:
        yield from _layers(find_config(str(base), path.parent), (*children, path.resolve()))
    yield path, values


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would drop the first SOLVER section for the second."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                problem = f"{key.value} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return node


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            values = yaml.load(file, _Loader)
    except yaml.constructor.ConstructorError as error:
        raise UserError(f"{path} must be plain YAML, with no Python tags: {error}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    if not values:
        raise UserError(f"{path} is empty.")
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold `KEY: value` lines, with a space after each colon.")
    return values
