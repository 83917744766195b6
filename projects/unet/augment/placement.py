"""Draws each sample's geometry, on the host. Pairs are (y, x), and pixel centres lie at halves.

An image is transposed (for an odd quarter turn) and scaled; a frame of the crop's size is laid on
it and rotated; the result is flipped. The host does only the shrinking part of the scaling, which
keeps transfers small and cannot alias. One affine map, applied on the device, does the rest.
"""

from typing import NamedTuple

import numpy as np

from ..metadata.sizes import scale_sizes
from .draws import Draws, between, log_between, whole_between
from .layout import SAMPLING_MARGIN, Layout, resize
from .recipe import Recipe

# An anchor falls anywhere in its crop but this share at each edge.
ANCHOR_INSET = 0.1


class Placement(NamedTuple):
    source: np.ndarray  # N,4 top, left, bottom, right: the part of each image to read
    target: np.ndarray  # N,4: where it goes in the window; never larger than the source
    warp: np.ndarray  # N,14 for `Warp`: flips (2), target (4), frame (2), affine map (2x3)


def place(
    recipe: Recipe,
    layout: Layout,
    draws: Draws,
    sizes: np.ndarray,
    anchors: np.ndarray,
    zooms: np.ndarray | float = 1.0,
) -> Placement:
    """Place a crop on each of N,2 image sizes, over its N,2 anchor pixel unless that is NaN."""
    transposed, flips = draw_orientation(recipe, draws)

    def swap(pairs: np.ndarray) -> np.ndarray:
        swapped = pairs.copy()
        swapped[transposed] = pairs[transposed, ::-1]
        return swapped

    seen = swap(sizes)
    resized, scaled = _scaled_sizes(recipe, draws, seen, zooms)
    frame = _frames(recipe, layout, draws, resized)
    rotation = _rotations(recipe, draws)
    points = (swap(anchors) + 0.5) * scaled / seen
    centre = _corners(recipe, draws, scaled, frame, rotation, points) + frame / 2

    shrunk = np.minimum(scaled, seen)
    step = shrunk / scaled
    matrix, centre, shrunk = swap(rotation * step[:, :, None]), swap(centre * step), swap(shrunk)
    reach = _apply(np.abs(matrix), frame / 2) + SAMPLING_MARGIN * layout.resamples
    origin = np.floor(centre - reach)
    box = np.stack([origin, np.ceil(centre + reach)], 1).clip(0, shrunk[:, None])
    source = np.rint(box * (sizes / shrunk)[:, None]).reshape(-1, 4)
    target = (box - origin[:, None]).clip(0, layout.window).reshape(-1, 4)
    shift = centre - origin - _apply(matrix, frame / 2)
    affine = np.concatenate([matrix, shift[:, :, None]], 2).reshape(-1, 6)
    warp = np.concatenate([flips, target, frame, affine], 1)
    return Placement(source.astype(np.int64), target.astype(np.int64), warp)


def draw_orientation(recipe: Recipe, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """Whether each sample is transposed (N), and then flipped along each axis (N,2)."""
    uniform = draws.uniform("orientation", 3)
    allowed = [recipe.flip in ("vertical", "both"), recipe.flip in ("horizontal", "both")]
    turns = whole_between(0, 3 if recipe.quarter_turns else 0, uniform[:, 2])
    turn_flips = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], bool)[turns]
    return turns % 2 == 1, ((uniform[:, :2] < 0.5) & allowed) ^ turn_flips


def _scaled_sizes(
    recipe: Recipe, draws: Draws, sizes: np.ndarray, zooms: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """N,2 sizes at the training scale, and the same after scale and aspect jitter."""
    for_side, for_zoom, for_stretch = draws.uniform("scale", 3).T
    sides = np.array(recipe.min_size, np.int64)
    if recipe.min_size_sampling == "range":
        shorter = whole_between(sides[0], sides[1], for_side)
    else:
        shorter = sides[whole_between(0, len(sides) - 1, for_side)]
    resized = resize(recipe, sizes, shorter, zooms)
    zoom = log_between(recipe.scale[0], recipe.scale[1], for_zoom)
    stretch = log_between(1 / recipe.aspect, recipe.aspect, for_stretch)
    return resized, scale_sizes(resized, zoom[:, None] * stretch[:, None] ** [-0.5, 0.5])


def _frames(recipe: Recipe, layout: Layout, draws: Draws, resized: np.ndarray) -> np.ndarray:
    """N,2 crop sizes, by the rules of Detectron2's RandomCrop."""
    if recipe.crop_size is None or recipe.crop_type == "absolute":
        return np.tile(layout.canvas, (len(resized), 1))
    crop, uniform = np.array(recipe.crop_size), draws.uniform("crop size", 2)
    if recipe.crop_type == "absolute_range":
        low, high = (np.minimum(resized, int(side)) for side in crop)
        return whole_between(low, high, uniform)
    shares = crop if recipe.crop_type == "relative" else between(crop, 1, uniform)
    return scale_sizes(resized, shares)


def _rotations(recipe: Recipe, draws: Draws) -> np.ndarray:
    """N,2,2 matrices from a frame's axes to its image's."""
    angles = np.radians(recipe.rotate) * between(-1, 1, draws.uniform("rotation", 1))
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([cos, sin, -sin, cos], 1).reshape(-1, 2, 2)


def _corners(
    recipe: Recipe,
    draws: Draws,
    scaled: np.ndarray,
    frame: np.ndarray,
    rotation: np.ndarray,
    points: np.ndarray,
) -> np.ndarray:
    """The N,2 top left corners of the unrotated frames, in whole pixels of the scaled images."""
    for_corner, for_shift = np.split(draws.uniform("position", 4), 2, axis=1)
    low, high = np.minimum(scaled - frame, 0), np.maximum(scaled - frame, 0)
    jitters = recipe.aspect != 1 or tuple(recipe.scale) != (1, 1)
    if recipe.letterbox and recipe.crop_size is None and not jitters:
        corners = -((frame - scaled) // 2)
    else:
        corners = whole_between(low, high, for_corner)
    on_points = np.floor(points - frame * between(ANCHOR_INSET, 1 - ANCHOR_INSET, for_corner))
    corners = np.where(np.isnan(points), corners, on_points.clip(low, high))
    if recipe.translate or recipe.rotate:
        corners += recipe.translate * frame * between(-1, 1, for_shift)
        # Either can push an anchor out of its frame: follow it.
        from_centre = _apply(rotation.transpose(0, 2, 1), points - corners - frame / 2)
        limit = np.maximum(frame / 2 - 2, 0)
        corners += np.nan_to_num(_apply(rotation, from_centre - from_centre.clip(-limit, limit)))
    return np.rint(corners)


def _apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices * vectors[:, None]).sum(2)
