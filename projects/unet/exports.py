import importlib
from collections.abc import Callable
from typing import Any


def on_first_use(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports a name's module only when the name is asked for."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules[name], package), name)

    return find
