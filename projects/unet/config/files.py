"""YAML configs, with their bases."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..errors import UserError
from ..io.yaml_file import read_yaml
from ..metadata.overrides import flatten
from ..shipped import shipped_folder
from .values import apply_overrides, default_config, merge_values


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
    values = read_yaml(path, typed=True)
    if not values:
        raise UserError(f"{path} is empty.")
    bases = values.pop("_BASE_", [])
    for base in bases if isinstance(bases, list) else [bases]:
        yield from _layers(find_config(str(base), path.parent), (*children, path.resolve()))
    yield path, values
