"""Resizing on the host, for any depth and channel count. OpenCV releases the GIL meanwhile."""

import cv2
import numpy as np

_OPENCV_CHANNELS = 4


def resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """H,W,C pixels at another size: averaged over areas when shrinking, else bilinear."""
    old_height, old_width, channels = image.shape
    if (old_height, old_width) == (height, width):
        return image
    if channels > _OPENCV_CHANNELS:
        groups = np.array_split(image, -(-channels // _OPENCV_CHANNELS), axis=2)
        return np.concatenate([resize_image(group, height, width) for group in groups], axis=2)
    method = cv2.INTER_AREA if height <= old_height and width <= old_width else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method).reshape(height, width, channels)


def resize_mask(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """H,W labels at another size, each from under its pixel's centre."""
    if mask.shape == (height, width):
        return mask
    return cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)


def shrink(
    image: np.ndarray, mask: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """An image and its mask at a size no larger, quickly and without aliasing.

    Exact halving is OpenCV's only vectorised area filter, so it does as much as it can. To allow
    that, both lose less than one output pixel at the bottom and the right.
    """
    halvings = min(mask.shape[0] // height, mask.shape[1] // width).bit_length() - 1
    rows, columns = (side >> halvings << halvings for side in mask.shape)
    image, mask = image[:rows, :columns], mask[:rows, :columns]
    for _ in range(halvings):
        image = resize_image(image, image.shape[0] // 2, image.shape[1] // 2)
    return resize_image(image, height, width), resize_mask(mask, height, width)
