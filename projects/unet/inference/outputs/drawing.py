"""Pictures of images and their labels."""

import cv2
import numpy as np

from ...metadata.info import DataInfo
from ...metadata.labels import default_color
from ..no_data import label_dtype

_OPACITY = 0.5
# Names of a class 0 that is not worth showing; and those made up for the value 0 and for black
_BACKGROUNDS = ("background", "bg", "none", "unlabeled", "unlabelled", "class_0", "#000000", "0")


def to_display(image: np.ndarray, info: DataInfo) -> np.ndarray:
    """An H,W,C image in the model's depth and channel order -> H,W,3 RGB uint8.

    Deep and float images show the training data's mean, three standard deviations either way.
    Images of more than three channels show their first three.
    """
    shown = 3 if image.shape[2] >= 3 else 1
    image = image[..., :shown]
    if image.dtype != np.uint8:
        mean, std = np.mean(info.mean[:shown]), np.mean(info.std[:shown])
        with np.errstate(over="ignore", invalid="ignore"):
            gain = np.float32(255 / (6 * std))
            levels = (image.astype(np.float32) - np.float32(mean)) * gain + 128
        image = np.nan_to_num(levels, copy=False).clip(0, 255).astype(np.uint8)
    if shown == 1:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if info.image.bgr else image.copy()


def palette(info: DataInfo) -> np.ndarray:
    """Rows of RGB uint8, by label: 256 of them, or 65,536 from 256 classes on.

    The rest is black. A black class 0 that is no background gets the hue furthest from the others.
    """
    colors = np.zeros((256 ** label_dtype(info.num_classes).itemsize, 3), np.uint8)
    colors[: len(info.class_colors)] = info.class_colors
    is_background = info.class_names[0].strip("_ ").lower() in _BACKGROUNDS or not info.ignore_value
    if not colors[0].any() and not is_background:
        hues = np.array([default_color(index) for index in range(1, 33)])
        distances = abs(hues[:, None] - colors[: len(info.class_colors)]).sum(2)
        colors[0] = hues[distances.min(1).argmax()]
    return colors


def overlay(image: np.ndarray, labels: np.ndarray, info: DataInfo) -> np.ndarray:
    """The H,W,C image tinted by its H,W labels -> H,W,3 RGB uint8.

    Ignored and no-data pixels, and classes that are black in the `palette`, are left clear.
    """
    picture, colors = to_display(image, info), palette(info)
    tinted = colors.any(axis=1).view(np.uint8)
    if labels.dtype == np.uint8:
        tint = cv2.applyColorMap(labels, colors[:256, None])
        where = cv2.LUT(labels, tinted[:256])
    else:
        tint, where = (table.take(labels, axis=0, mode="clip") for table in (colors, tinted))
    cv2.copyTo(cv2.addWeighted(picture, 1 - _OPACITY, tint, _OPACITY, 0), where, picture)
    return picture
