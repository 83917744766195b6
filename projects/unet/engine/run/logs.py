"""The console, log.txt and metrics.json. Only rank 0 writes to them."""

import json
import logging
import sys
from logging.handlers import MemoryHandler
from pathlib import Path

from detectron2.utils import comm

from ...data.dataset import Data
from ...errors import printable
from ...io.files import write_atomically

logger = logging.getLogger(__name__)

_LOGGERS = ("unet", "detectron2")


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        return f"[{self.formatTime(record, self.datefmt)}] {prefix}{printable(record.message)}"


class _Console(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stdout  # Notebooks and tests replace it.
        super().emit(record)


_console = _Console()
_console.setFormatter(_Formatter(datefmt="%H:%M:%S"))
# Holds the first lines until the run owns its folder: a refused run must leave no trace there.
_file = MemoryHandler(capacity=1)


def start_log() -> None:
    for name in _LOGGERS:
        parent = logging.getLogger(name)
        parent.setLevel(logging.INFO if comm.is_main_process() else logging.ERROR)
        if not parent.handlers:  # Else the user has set it up, with setup_logger for one.
            parent.addHandler(_console)
        parent.addHandler(_file)


def open_log_file(folder: Path) -> None:
    handler = logging.FileHandler(folder / "log.txt", encoding="utf-8")
    handler.setFormatter(_Formatter(datefmt="%Y-%m-%d %H:%M:%S"))
    _file.setTarget(handler)
    _file.flush()


def close_log_file() -> None:
    for name in _LOGGERS:
        logging.getLogger(name).removeHandler(_file)
    if _file.target:
        _file.target.close()
    _file.setTarget(None)
    _file.buffer.clear()


def log_sizes(data: Data) -> None:
    count = sum(map(len, data.train_parts))
    scored = ", ".join(f"{len(dataset)} of {dataset.name}" for dataset in data.test)
    logger.info("Training on %d images; scoring %s", count, scored or "none (no DATASETS.TEST)")
    if comm.get_world_size() > 1:
        logger.info("%d processes share each batch", comm.get_world_size())


def rewind_metrics(path: Path, steps: int) -> None:
    """Move the rows of steps that will be run again, and torn rows, to metrics.abandoned.json."""
    rows = path.read_bytes().splitlines() if path.exists() else []
    abandoned = [row for row in rows if not _is_before(row, steps)]
    if abandoned:
        with path.with_suffix(".abandoned.json").open("ab") as file:
            file.writelines(row + b"\n" for row in abandoned)
        write_atomically(path, b"".join(row + b"\n" for row in rows if _is_before(row, steps)))


def _is_before(row: bytes, steps: int) -> bool:
    try:
        return json.loads(row)["iteration"] < steps
    except (ValueError, KeyError, TypeError):
        return False
