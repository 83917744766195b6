"""Random numbers that do not depend on the order in which they are drawn."""

import zlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Draws:
    """The random numbers of one iteration, for the first `count` slots of the global batch.

    A number depends on the seed, the iteration, its slot and its purpose, and on nothing else.
    """

    seed: int
    iteration: int
    count: int

    def uniform(self, purpose: str, columns: int) -> np.ndarray:
        """count,columns numbers in [0, 1)."""
        key = [zlib.crc32(purpose.encode()), self.iteration, self.seed]
        return np.random.default_rng(key).random((self.count, columns))


def between(low: np.ndarray | float, high: np.ndarray | float, uniform: np.ndarray) -> np.ndarray:
    return low + (high - low) * uniform


def log_between(low: float, high: float, uniform: np.ndarray) -> np.ndarray:
    return low * (high / low) ** uniform


def whole_between(low: np.ndarray | int, high: np.ndarray | int, uniform: np.ndarray) -> np.ndarray:
    """Whole numbers from `low` to `high`, both included."""
    return low + ((high - low + 1) * uniform).astype(np.int64)
