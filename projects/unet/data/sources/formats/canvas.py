"""Draws shapes into labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ....io.raster import MAX_PIXELS
from ....metadata.labels import BACKGROUND, name_key
from ..raw_labels import Kind, RawLabels, encode_runs


class Patch(NamedTuple):
    """A shape's pixels, in a box within the image."""

    inside: np.ndarray  # h,w booleans
    box: tuple[slice, slice]

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.inside))


class Canvas:
    """Shapes with named labels, on a background."""

    def __init__(self, height: int, width: int) -> None:
        if height * width > MAX_PIXELS:
            raise ValueError(f"{width}x{height} is past the limit of {MAX_PIXELS:,} pixels")
        self.size = height, width
        self._inks = np.zeros(self.size, np.int32)  # An ink is a label's number in `_names`
        self._areas = np.zeros(self.size, np.int32)  # Of the shape on top
        self._names = {BACKGROUND: 0}

    def blank(self, points: np.ndarray, margin: float = 0) -> tuple[Patch, np.ndarray]:
        """An empty patch around P,2 points (x, y), and the points as seen from its corner."""
        start = (points.min(axis=0) - margin).clip(0, self.size[::-1]).astype(int)
        end = (points.max(axis=0) + margin + 2).clip(0, self.size[::-1]).astype(int)
        box = np.s_[start[1] : end[1], start[0] : end[0]]
        return Patch(np.zeros((end - start)[::-1], bool), box), points - start

    def outlined_polygon(self, points: np.ndarray) -> Patch:
        """The pixels that hold P,2 points (x, y), the lines between them, and the inside."""
        patch, corners = self.blank(points.astype(np.int32))
        if patch.inside.size:
            cv2.fillPoly(patch.inside.view(np.uint8), [corners.astype(np.int32)], (1,))
        return patch

    def add_by_size(self, label: str, parts: Sequence[Patch]) -> None:
        """One shape, over larger shapes and under smaller ones."""
        area = min(sum(part.area for part in parts), self._inks.size)
        for inside, box in parts:
            below = self._areas[box]
            on_top = inside & ((below == 0) | (below >= area))
            below[on_top] = area
            self._inks[box][on_top] = self._ink(label)

    def add_in_order(self, shapes: Sequence[tuple[str, Callable[[], Patch]]]) -> None:
        """Each shape covers the earlier ones, but one that would vanish wholly lies on top.

        Patches are made again when needed: together they can be many times the image's size.
        """
        areas = [self._cover(label, make()) for label, make in shapes]
        largest_first = sorted(range(len(shapes)), key=lambda index: -areas[index])
        for _ in range(2):  # A lifted shape can cover the last that showed of a larger one.
            lifted = 0
            for label, make in (shapes[index] for index in largest_first):
                patch = make()
                if self._ink(label) not in self._inks[patch.box][patch.inside]:
                    lifted += self._cover(label, patch)
            if not lifted:
                break

    def _cover(self, label: str, patch: Patch) -> int:
        self._inks[patch.box][patch.inside] = self._ink(label)
        return patch.area

    def _ink(self, label: str) -> int:
        return self._names.setdefault(label, len(self._names))

    def labels(self) -> RawLabels:
        inks, codes, lengths = encode_runs(self._inks)
        names = list(self._names)
        values = np.array([name_key(names[ink]) for ink in inks], np.int64)
        return RawLabels(Kind.NAMES, self.size, values, values * 0, codes, lengths, names=names)
