from pathlib import Path

_PACKAGE = Path(__file__).parent


def shipped_folder(name: str) -> Path:
    """The project's `configs` or `data` folder: inside an installed package, or in the checkout."""
    installed = _PACKAGE / f"shipped_{name}"
    return installed if installed.is_dir() else _PACKAGE.parents[1] / name
