"""How bright a 16-bit or float image is. Its type does not say: 16 bits may hold 10, 12 or 16."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import UserError
from .info import DataInfo

GRID = 96  # Statistics come from at most this many rows and columns.
_TAIL = 0.005  # The share of hot or dead pixels that count for nothing
_FAR_SPANS, _FAR_MEAN = 2, 0.25  # Most spans that an image's ends, and mean, lie outside training's
_FAR_DIMMER, _ALL_DIMMER = 8, 3  # Most times dimmer than training; less if its black level is too
_FILL_GAP = 1  # Times the span of the other values


class Levels(NamedTuple):
    low: float
    mean: float
    high: float
    fill: float = math.nan  # A frequent value far from all others, as undeclared no-data is


def sample_grid(pixels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """H,W,C -> h,w,C evenly spread pixels; or n,1,C of the valid ones, where some are not."""
    if valid is None and max(pixels.shape[:2]) <= GRID:
        return pixels
    if valid is None:
        size = min(pixels.shape[1], GRID), min(pixels.shape[0], GRID)
        return cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST).reshape(*size[::-1], -1)
    places = np.flatnonzero(valid)
    return pixels.reshape(valid.size, 1, -1)[places[:: len(places) // GRID**2 | 1]]


def measure_levels(samples: np.ndarray) -> Levels:
    """Of samples of any shape. All NaN if there are none."""
    values = np.sort(samples, axis=None)
    if not len(values):
        return Levels(math.nan, math.nan, math.nan)
    tail = int(_TAIL * len(values))
    low, high = float(values[tail]), float(values[-1 - tail])
    levels = Levels(low, float(values.mean(dtype=np.float64)), high)
    for end, rest in (
        (low, values[np.searchsorted(values, values[0], "right") :]),
        (high, values[: np.searchsorted(values, values[-1])]),
    ):
        if len(rest) and end in (values[0], values[-1]) and _looks_like_no_data(end):
            first, last = float(rest[0]), float(rest[-1])
            if max(first - end, end - last) > _FILL_GAP * (last - first) > 0:
                return levels._replace(fill=end)
    return levels


def _looks_like_no_data(value: float) -> bool:
    all_nines = value >= 999 and str(int(value + 1)).rstrip("0") == "1"
    return value in (32767, 65535) or value <= -99 or all_nines


def require_in_range(levels: Levels, info: DataInfo, name: object) -> None:
    """Refuse an image in other units than those of training, whose labels would be noise."""
    if info.levels is None:
        return
    low, high, dimmest_mean, dimmest_high = info.levels
    span = high - low
    beyond = max(low - levels.low, levels.high - high) > _FAR_SPANS * span
    beyond |= max(low - levels.mean, levels.mean - high) > _FAR_MEAN * span
    # An empty field is dim too, but keeps the camera's dark level.
    dimmer = _FAR_DIMMER if levels.low * _ALL_DIMMER >= low else _ALL_DIMMER
    is_dim = 0 < levels.mean * dimmer < dimmest_mean and levels.high * dimmer < dimmest_high
    if beyond or (is_dim and low >= 0 and levels.low < levels.high):
        raise UserError(
            f"{name}: its pixels run from {levels.low:g} to {levels.high:g}, far from the {low:g} "
            f"to {high:g} of training. Bring it to the same units, tag its no-data value, or train "
            "on images like it"
        )
