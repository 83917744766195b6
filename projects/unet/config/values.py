"""Configs to and from plain values: those of checkpoints, YAML files and the command line."""

import contextlib
import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from detectron2.config import CfgNode, get_cfg

from ..errors import UserError
from ..metadata.overrides import as_pairs, flatten, set_value, typed_value
from .keys import add_unet_config


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_unet_config(cfg)
    return cfg


def saved_config(values: Mapping[str, Any]) -> CfgNode:
    """A checkpoint's config over today's defaults. Keys that a user's own code added are kept."""
    cfg = default_config()
    for key, value in flatten(values).items():
        set_value(cfg, key, value)
    return cfg


def apply_overrides(cfg: CfgNode, opts: Sequence[Any]) -> None:
    """Apply KEY VALUE pairs."""
    merge_values(cfg, as_pairs(opts), "the overrides")


def merge_values(cfg: CfgNode, values: Mapping[str, Any], source: str) -> None:
    """Set existing keys, converting each value to its key's type where nothing is lost."""
    known = flatten(cfg) | flatten(default_config())  # A key's default gives its type.
    for key, value in flatten(values).items():
        if key not in known:
            if any(name.startswith(f"{key}.") for name in known):
                if value is None:  # A YAML section whose lines are all commented out
                    continue
                raise UserError(f"{key} in {source} is a group of keys, and cannot be {value!r}.")
            close = difflib.get_close_matches(key.upper(), known, n=1)
            close = [name for name in known if name.endswith(f".{key.upper()}")] or close
            hint = f" Did you mean {close[0]}?" if close else ""
            raise UserError(f"Unknown config key {key} in {source}.{hint}")
        value = typed_value(key, value, known[key], source)
        is_names = key in ("DATASETS.TRAIN", "DATASETS.TEST")  # A folder may be called 2024.
        set_value(cfg, key, tuple(map(str, value)) if is_names else value)


def same_value(value: Any, other: Any) -> bool:
    if isinstance(value, list | tuple) and isinstance(other, list | tuple):
        return len(value) == len(other) and all(map(same_value, value, other))
    with contextlib.suppress(ValueError):  # A saved list may hold a number as text, such as "6e4".
        other = float(other) if isinstance(other, str) and not isinstance(value, str) else other
    return value == other
