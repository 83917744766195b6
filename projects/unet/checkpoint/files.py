"""Checkpoint files: written whole or not at all, and read without running code."""

import io
import os
import pickle
import re
import struct
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.utils.file_io import PathManager
from torch import Tensor

from ..errors import UserError
from ..io.files import write_atomically
from ..metadata.fingerprints import FINGERPRINT, History
from ..metadata.info import DataInfo

FORMAT_VERSION = 2

_PICKLE_START = b"\x80\x02\x8a\x0a"  # Before PyTorch 1.6, torch.save wrote no zip file.
_DAMAGE = (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, LookupError, struct.error)


@dataclass
class Checkpoint:
    """A file of this project's, in today's format; or weights from elsewhere, with nothing else."""

    path: Path
    weights: dict[str, Tensor]
    info: DataInfo | None = None
    config: dict[str, Any] = field(default_factory=dict)
    run_id: str = ""
    steps: int = 0
    training: dict[str, Any] = field(default_factory=dict)
    score: float | None = None  # The mIoU that it was picked for

    @property
    def history(self) -> History | None:
        """Fingerprints of the images that it trained on and held out. None for format 1."""
        return self.info.history if self.info else History()


class DamagedCheckpoint(UserError):
    """The file is cut short or corrupt, so an older one may stand in for it."""


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    # Through memory, since torch.save hides the cause of a failed write.
    buffer = io.BytesIO()
    torch.save(_loadable({"format_version": FORMAT_VERSION, **checkpoint}, "checkpoint"), buffer)
    write_atomically(path, buffer.getbuffer())


def read_checkpoint(path: str | Path, *, peek: bool = False) -> Checkpoint:
    """Read one of our checkpoints, or any PyTorch weights.

    `peek` maps the file and skips its checksums, for a quick look at the small entries.
    """
    path = local_path(path)
    if not path.is_file():
        raise UserError(f"There is no checkpoint file at {path}.")
    try:
        with path.open("rb") as file:
            zipped = file.read(len(_PICKLE_START)) != _PICKLE_START
        if zipped:
            with zipfile.ZipFile(path) as archive:
                # torch.load does not look at the checksums.
                if not peek and archive.testzip() is not None:
                    raise zipfile.BadZipFile("wrong checksum")
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=peek and zipped)
    except pickle.UnpicklingError as error:
        raise DamagedCheckpoint(
            f"{path} holds more than tensors and plain values, and loading it could run code."
        ) from error
    except _DAMAGE as error:
        raise DamagedCheckpoint(f"{path} is damaged, or is not a PyTorch checkpoint.") from error

    checkpoint = content if isinstance(content, dict) and "model" in content else {"model": content}
    weights = checkpoint["model"]
    if not (isinstance(weights, dict) and weights and all(map(torch.is_tensor, weights.values()))):
        raise UserError(f"{path} holds no model weights.")
    if checkpoint.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(
            f"{path} has checkpoint format {checkpoint['format_version']}, and this version of "
            f"detectron2-unet reads up to {FORMAT_VERSION}. Upgrade it."
        )
    if "format_version" not in checkpoint:
        return Checkpoint(path, weights)
    if checkpoint["format_version"] == 1:
        _upgrade_format_1(checkpoint)
    history = checkpoint.get("history", {})
    if history is not None:
        history = History(
            **{k: rows.numpy().view(FINGERPRINT).copy() for k, rows in history.items()}
        )
    info = replace(DataInfo.from_dict(checkpoint["data"]), history=history)
    keys = checkpoint.keys() & {"config", "run_id", "steps", "training", "score"}
    return Checkpoint(path, weights, info, **{key: checkpoint[key] for key in keys})


def local_path(name: str | Path) -> Path:
    """A path as it is, or where a URL such as detectron2://… has been downloaded to."""
    name = os.fspath(name)
    if name.endswith(".pkl"):
        raise UserError(f"{name} is a pickle, and loading one can run code. Use a .pth file.")
    if "://" not in name:
        return Path(name).expanduser()
    try:
        return Path(PathManager.get_local_path(name))
    except (OSError, ValueError) as error:
        raise UserError(f"{name} cannot be downloaded: {error}") from error


def _upgrade_format_1(checkpoint: dict[str, Any]) -> None:
    """It resized by MIN_SIZE_TRAIN alone, wrote class ids, and kept no fingerprints."""
    data = checkpoint["data"]
    checkpoint["config"]["INPUT"]["SCALE_FACTOR"] = 1.0
    if data["image"]["dtype"] == "uint16":
        data["levels"] = [0.0, data["max_value"], 0.0, 0.0]
    if re.match(r"#|.*[,;\t]", data["class_names"][0]):  # It took a legend's heading for a class.
        data["reading"]["named"] = False
    checkpoint["history"] = None


def history_to_save(history: History) -> dict[str, torch.Tensor]:
    return {side: torch.from_numpy(rows.view(np.uint8)) for side, rows in vars(history).items()}


def _loadable(value: Any, where: str) -> Any:
    """`value` as host tensors and plain types, which is all that `weights_only` loads."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {_loadable(k, where): _loadable(v, f"{where}.{k}") for k, v in value.items()}
    if isinstance(value, list | tuple):
        items = [_loadable(item, where) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(f"{where} is a {type(value).__name__}; save only tensors and plain values.")
