"""KEY VALUE pairs, as typed or read from YAML, over nested settings."""

import ast
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import UserError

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


def flatten(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings as {"SOLVER.BASE_LR": 0.01, ...}."""
    flat = {}
    for key, value in node.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def set_value(node: dict[str, Any], key: str, value: Any) -> None:
    *groups, name = key.split(".")
    for group in groups:
        node = node.setdefault(group, type(node)())
    node[name] = value


def as_pairs(opts: Sequence[Any]) -> dict[str, Any]:
    if len(opts) % 2 or any("=" in str(key) for key in opts[::2]):
        raise UserError(
            "Overrides are KEY VALUE pairs, such as SOLVER.MAX_ITER 1000; quote a value that has "
            f"spaces. Got: {' '.join(map(str, opts))}"
        )
    return dict(zip(opts[::2], opts[1::2], strict=True))


def typed_value(key: str, value: Any, default: Any, source: str) -> Any:
    """The value in the type of its key's default, if nothing is lost by that."""
    if key.endswith(".NORM_TYPE") and str(value).lstrip(".") == "inf":  # The largest entry
        return math.inf
    try:
        return _convert(value, default, _EXAMPLES.get(key, default))
    except ValueError as error:
        raise UserError(f"{key} in {source} must be {error}, not {value!r}.") from None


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
