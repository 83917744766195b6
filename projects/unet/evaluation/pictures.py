"""One image as the report shows it: picture, truth, prediction and errors, as small JPEGs."""

import base64
import math

import cv2
import numpy as np

from ..inference.outputs.drawing import overlay, to_display
from ..metadata.info import DataInfo

SIDE = 480
WRONG_COLOR, IGNORED_COLOR = (255, 45, 85), (38, 50, 86)

Panels = dict[str, str]


def draw_views(
    image: np.ndarray, truth: np.ndarray, labels: np.ndarray, matrix: np.ndarray, info: DataInfo
) -> dict[str, Panels]:
    """Rows of panels by caption: the whole image and, if that is much reduced, its worst spot."""
    wrong = (labels != truth) & (truth != info.ignore_value)
    pixels = matrix.sum(0) + matrix.sum(1)

    def draw(window: tuple[slice, slice]) -> Panels:
        return _panels(image[window], truth[window], labels[window], wrong[window], pixels, info)

    views = {"": draw(np.s_[:, :])}
    if max(truth.shape) > 2 * SIDE and wrong.any():
        rows, columns = _densest_window(wrong)
        caption = f"Close-up of the densest errors, from x {columns.start}, y {rows.start}"
        views[caption] = draw((rows, columns))
    return views


def _panels(
    image: np.ndarray,
    truth: np.ndarray,
    labels: np.ndarray,
    wrong: np.ndarray,
    class_pixels: np.ndarray,
    info: DataInfo,
) -> Panels:
    image = np.atleast_3d(_shrink(image[..., :3]))
    truth = _shrink_labels(truth, class_pixels, info.ignore_value)
    labels = _shrink_labels(labels, class_pixels, info.ignore_value)
    picture, labelled = to_display(image, info), overlay(image, truth, info)
    errors = np.dstack([cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) // 3 + 165] * 3)
    hatched = (truth == info.ignore_value) & (np.indices(truth.shape).sum(0) % 8 < 4)
    errors[hatched] = labelled[hatched] = IGNORED_COLOR
    errors[_shrink_by_max(wrong.view(np.uint8)) > 0] = WRONG_COLOR
    return {
        "picture": _jpeg(picture),
        "truth": _jpeg(labelled),
        "prediction": _jpeg(overlay(image, labels, info)),
        "errors": _jpeg(errors),
    }


def _small_size(array: np.ndarray) -> tuple[int, int]:
    """OpenCV's (width, height) of the array within SIDE."""
    height, width = array.shape[:2]
    scale = min(1, SIDE / max(height, width))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _shrink(array: np.ndarray) -> np.ndarray:
    return cv2.resize(array, _small_size(array), interpolation=cv2.INTER_AREA)


def _shrink_by_max(array: np.ndarray) -> np.ndarray:
    cell = math.ceil(max(array.shape) / SIDE) | 1  # Odd, so that it is centred.
    spread = cv2.dilate(array, np.ones((cell, cell), np.uint8))
    return cv2.resize(spread, _small_size(array), interpolation=cv2.INTER_NEAREST_EXACT)


def _shrink_labels(labels: np.ndarray, class_pixels: np.ndarray, ignore_value: int) -> np.ndarray:
    """Each cell shows its rarest class, so that thin and tiny regions stay visible."""
    by_rarity = np.array([ignore_value, *np.argsort(-class_pixels)], np.uint16)
    rarity = np.zeros(int(by_rarity.max()) + 1, np.uint16)
    rarity[by_rarity] = np.arange(len(by_rarity))
    return by_rarity[_shrink_by_max(rarity[labels])]


def _densest_window(wrong: np.ndarray) -> tuple[slice, slice]:
    """The window, as large as a panel, that is centred on the most wrong pixels."""
    width, height = _small_size(wrong)
    scale = max(wrong.shape) / SIDE
    coarse = _shrink(wrong.astype(np.float32))
    density = cv2.GaussianBlur(coarse, (0, 0), SIDE / scale / 6)
    y, x = np.unravel_index(density.argmax(), density.shape)
    top = int(np.clip((y + 0.5) * scale - height / 2, 0, wrong.shape[0] - height))
    left = int(np.clip((x + 0.5) * scale - width / 2, 0, wrong.shape[1] - width))
    return np.s_[top : top + height, left : left + width]


def _jpeg(rgb: np.ndarray) -> str:
    # Full colour resolution keeps one-pixel errors red.
    options = [cv2.IMWRITE_JPEG_QUALITY, 85]
    options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return base64.b64encode(cv2.imencode(".jpg", rgb[..., ::-1], options)[1].data).decode()
