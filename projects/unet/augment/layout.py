"""What a recipe and a data set's image sizes fix for a whole run."""

from dataclasses import dataclass

import numpy as np

from ..metadata.sizes import fitted, scale_sizes
from .recipe import Recipe

# Bilinear sampling reads this far beyond the pixels under the crop.
SAMPLING_MARGIN = 1


@dataclass(frozen=True)
class Layout:
    canvas: tuple[int, int]  # Height and width of every augmented sample
    window: tuple[int, int]  # Height and width of what the host cuts out for it
    resamples: bool = False  # Whether a sample can be enlarged, rotated or turned
    pads: bool = False  # Whether its image can leave part of the canvas uncovered


def plan_layout(recipe: Recipe, sizes: np.ndarray, zooms: np.ndarray | float = 1.0) -> Layout:
    """The smallest layout that holds any draw on images of these N,2 sizes, at these N zooms."""
    distinct = np.unique(np.column_stack([sizes, zooms * np.ones(len(sizes))]), axis=0)
    sizes, zooms = distinct[:, :2].astype(np.int64), distinct[:, 2]
    if recipe.quarter_turns:
        sizes, zooms = np.concatenate([sizes, sizes[:, ::-1]]), np.tile(zooms, 2)
    resized = np.stack([resize(recipe, sizes, shorter, zooms) for shorter in recipe.min_size])
    smallest = scale_sizes(resized.min(0), recipe.scale[0] / recipe.aspect**0.5)
    largest = scale_sizes(resized.max(0), recipe.scale[1] * recipe.aspect**0.5)
    canvas = _canvas(recipe, resized.max((0, 1)), largest.max(0))

    resamples = bool(recipe.rotate or recipe.quarter_turns or (largest > sizes).any())
    crops_vary = recipe.crop_size is not None and recipe.crop_type != "absolute"
    pads = bool(recipe.rotate or recipe.translate or crops_vary or (smallest < canvas).any())
    window = _turned_extent(recipe, canvas) + 1 + 2 * SAMPLING_MARGIN if resamples else canvas
    return Layout(tuple(canvas.tolist()), tuple(window.tolist()), resamples, pads)


def resize(
    recipe: Recipe, sizes: np.ndarray, shorter: np.ndarray | int, zooms: np.ndarray | float = 1.0
) -> np.ndarray:
    """N,2 sizes at the training scale, before any jitter. A size in pixels overrules the zooms."""
    if not recipe.letterbox and not any(recipe.min_size):
        return scale_sizes(sizes, np.reshape(zooms, (-1, 1)))
    box = recipe.letterbox or (shorter, recipe.max_size)
    fit = np.stack(fitted(sizes[:, 0], sizes[:, 1], box, not recipe.letterbox), 1).astype(np.int64)
    return np.where(np.reshape(box[0], (-1, 1)) > 0, fit, sizes)  # A shorter side of 0: as it is


def _canvas(recipe: Recipe, resized: np.ndarray, zoomed: np.ndarray) -> np.ndarray:
    if recipe.crop_size is None:
        return np.array(recipe.letterbox, np.int64) if recipe.letterbox else resized
    crop = np.array(recipe.crop_size)
    if recipe.crop_type == "absolute":
        return np.minimum(crop.astype(np.int64), zoomed)
    if recipe.crop_type == "absolute_range":
        return np.minimum(int(crop[1]), resized)
    return scale_sizes(resized, crop) if recipe.crop_type == "relative" else resized


def _turned_extent(recipe: Recipe, canvas: np.ndarray) -> np.ndarray:
    """The largest height and width that the canvas spans at any of the recipe's angles."""
    # A side's span grows with the angle until the diagonal lies along it.
    angles = np.minimum(np.radians(recipe.rotate), np.arctan2(canvas[::-1], canvas))
    extent = np.ceil(canvas * np.cos(angles) + canvas[::-1] * np.sin(angles)).astype(np.int64)
    return np.full(2, extent.max()) if recipe.quarter_turns else extent
