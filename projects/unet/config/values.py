"""Configs to and from plain values: those of checkpoints, YAML files and the command line."""

import ast
import contextlib
import difflib
import math
from collections.abc import Mapping, Sequence
from typing import Any

from detectron2.config import CfgNode, get_cfg

from ..errors import UserError
from .keys import add_unet_config

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}
# Keys whose default, being empty or None, does not show their type
_EXAMPLES: dict[str, Any] = {
    "MODEL.SEM_SEG_HEAD.CLASS_WEIGHTS": [1.0],
    "INPUT.ENABLE_RANDOM_BRIGHTNESS": (1.0,),
    "INPUT.ENABLE_RANDOM_CONTRAST": (1.0,),
    "INPUT.LETTERBOX": (1,),
    "SOLVER.STEPS": (1,),
    "SOLVER.WEIGHT_DECAY_BIAS": 1.0,
    "TEST.AUG.MIN_SIZES": (1,),
}


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_unet_config(cfg)
    return cfg


def flatten(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings as {"SOLVER.BASE_LR": 0.01, ...}."""
    flat = {}
    for key, value in node.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def saved_config(values: Mapping[str, Any]) -> CfgNode:
    """A checkpoint's config over today's defaults. Keys that a user's own code added are kept."""
    cfg = default_config()
    for key, value in flatten(values).items():
        _set_value(cfg, key, value)
    return cfg


def apply_overrides(cfg: CfgNode, opts: Sequence[Any]) -> None:
    """Apply KEY VALUE pairs."""
    if len(opts) % 2 or any("=" in str(key) for key in opts[::2]):
        raise UserError(
            "Overrides are KEY VALUE pairs, such as SOLVER.MAX_ITER 1000; quote a value that has "
            f"spaces. Got: {' '.join(map(str, opts))}"
        )
    merge_values(cfg, dict(zip(opts[::2], opts[1::2], strict=True)), "the overrides")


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
        if key.endswith(".NORM_TYPE") and str(value).lstrip(".") == "inf":  # The largest entry
            _set_value(cfg, key, math.inf)
            continue
        try:
            value = _convert(value, known[key], _EXAMPLES.get(key, known[key]))
        except ValueError as error:
            raise UserError(f"{key} in {source} must be {error}, not {value!r}.") from None
        is_names = key in ("DATASETS.TRAIN", "DATASETS.TEST")  # A folder may be called 2024.
        _set_value(cfg, key, tuple(map(str, value)) if is_names else value)


def _set_value(cfg: CfgNode, key: str, value: Any) -> None:
    *groups, name = key.split(".")
    for group in groups:
        cfg = cfg.setdefault(group, CfgNode())
    cfg[name] = value


def _convert(value: Any, default: Any, example: Any) -> Any:
    kind = type(example)
    if kind is str:
        return _to_text(value)
    if isinstance(value, str):
        value = _parse(value)
    if example is None or (value is None and default is None):
        return value
    if kind in (tuple, list):
        if isinstance(value, str) and value.startswith(("(", "[")):
            raise ValueError("a list such as \"(1, 2)\" or \"('a', 'b')\"")
        items = value if isinstance(value, tuple | list) else [] if value is None else [value]
        return kind(_to_numbers(items, example) if _holds_numbers(example) else items)
    if kind is bool and value in (0, 1):
        return bool(value)
    if kind in (int, float) and _holds_numbers([value]) and kind(value) == value:
        return kind(value)
    raise ValueError(_KINDS[kind])


def _to_numbers(items: Sequence[Any], example: Sequence[Any]) -> list[Any]:
    numbers = [_parse(item) if isinstance(item, str) else item for item in items]
    if numbers and not _holds_numbers(numbers):
        raise ValueError("a list of numbers")
    whole = all(type(x) is int for x in example)
    return [int(x) if whole and x % 1 == 0 else x for x in numbers]


def _to_text(value: Any) -> str:
    if isinstance(value, bool | list | tuple):
        raise ValueError(_KINDS[str])
    text = "" if value is None else str(value)
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted else text


def _holds_numbers(items: Sequence[Any]) -> bool:
    return bool(items) and all(type(x) in (int, float) and math.isfinite(x) for x in items)


def _parse(text: str) -> Any:
    """A Python literal, such as the `(384, 384)` and `1e-3` that YAML takes for text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return _WORDS.get(text.lower(), text)


def same_value(value: Any, other: Any) -> bool:
    if isinstance(value, list | tuple) and isinstance(other, list | tuple):
        return len(value) == len(other) and all(map(same_value, value, other))
    with contextlib.suppress(ValueError):  # A saved list may hold a number as text, such as "6e4".
        other = float(other) if isinstance(other, str) and not isinstance(value, str) else other
    return value == other
