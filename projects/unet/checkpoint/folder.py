"""The checkpoints of one run, in its OUTPUT_DIR."""

import logging
import math
import re
import tempfile
from collections.abc import Collection
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import UserError
from .files import Checkpoint, DamagedCheckpoint, read_checkpoint

logger = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.final = self.path / "model_final.pth"
        self.best = self.path / "model_best.pth"
        self._lock = FileLock(self.path / ".unet.lock", timeout=0, thread_local=False)

    def lock(self) -> None:
        """Claim the folder. The system frees the claim when this process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise UserError(
                f"Another run is writing to {self.path}. Stop it, or choose another OUTPUT_DIR."
            ) from None
        for left_by_a_kill in self.path.glob(".model_*.pth.partial"):
            left_by_a_kill.unlink()

    def unlock(self) -> None:
        self._lock.release(force=True)

    def require_unused(self) -> None:
        if self.checkpoints():
            raise UserError(
                f"{self.path} already holds a run. Add --resume to continue it, or choose "
                "another OUTPUT_DIR for a new one."
            )

    def periodic(self, steps: int) -> Path:
        """The file for the state after `steps` steps. Detectron2 numbers it from 0."""
        return self.path / f"model_{steps - 1:07d}.pth"

    def checkpoints(self) -> list[Path]:
        named = [path for path in (self.best, self.final) if path.exists()]
        return self._periodic_files() + named

    def newest_first(self) -> list[Path]:
        # The sort is stable, so among equals the final file comes first.
        return sorted(self.checkpoints(), key=_steps_in)[::-1]

    def newest(self) -> Checkpoint | None:
        """The whole checkpoint with the most steps, or None in a folder that has no checkpoints."""
        for path in self.newest_first():
            try:
                return read_checkpoint(path)
            except DamagedCheckpoint as error:
                logger.warning("%s Skipping it.", error)
        if self.checkpoints():
            raise UserError(f"Every checkpoint in {self.path} is damaged. Use another OUTPUT_DIR.")
        return None

    def read_best(self) -> Checkpoint | None:
        """None if there is no whole one. It may be newer than the checkpoint resumed from."""
        try:
            return read_checkpoint(self.best) if self.best.exists() else None
        except DamagedCheckpoint:
            return None

    def prune(self, steps: int, keep: int, spare: Collection[str] = ()) -> None:
        """Keep the last `keep` periodic files up to `steps`, and those whose path is in `spare`."""
        files = [path for path in self._periodic_files() if _number(path) < steps]
        for path in files[:-keep]:
            if str(path.resolve()) not in spare:
                path.unlink()

    def set_aside_after(self, steps: int) -> None:
        """Move later and damaged checkpoints to a subfolder, so that the run can go back."""
        later = [path for path in self.checkpoints() if _steps_in(path) > steps]
        if later:
            aside = Path(tempfile.mkdtemp(prefix=f"after-step-{steps}-", dir=self.path))
            for path in later:
                path.rename(aside / path.name)
            logger.info("Moved %s to %s", ", ".join(path.name for path in later), aside)

    def _periodic_files(self) -> list[Path]:
        files = self.path.glob("model_*.pth")
        return sorted((f for f in files if re.fullmatch(r"model_\d{7,}", f.stem)), key=_number)


def _steps_in(path: Path) -> float:
    """A file too damaged to tell counts as the latest, so that it is reported and set aside."""
    try:
        return read_checkpoint(path, peek=True).steps
    except DamagedCheckpoint:
        return math.inf


def _number(path: Path) -> int:
    return int(path.stem.removeprefix("model_"))
