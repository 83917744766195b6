"""Passes opened data to methods that users may override with Detectron2's shorter signatures."""

import inspect
from collections.abc import Callable
from typing import Any


def hand_over(method: Callable[..., Any], *arguments: Any, **handed: Any) -> Any:
    """Call with `arguments`, and with those of `handed` that it names as keyword-only."""
    return method(*arguments, **{name: v for name, v in handed.items() if takes(method, name)})


def takes(method: Callable[..., Any], argument: str) -> bool:
    parameter = inspect.signature(method).parameters.get(argument)
    return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY
