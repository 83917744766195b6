"""Recognises an image under any name, in any folder, mirrored or turned."""

import functools
import hashlib
from dataclasses import dataclass, field

import numpy as np

FINGERPRINT = np.dtype(
    [
        ("pixels", "<u8"),  # `pixel_digest`
        ("group", "<u8"),  # Of the group that its name puts it in, or 0
        # These three find a JPEG copy.
        ("areas", "<u4"),  # A digest of its labels' areas; 0 for one label, or more than 8 bits
        ("lossy", "u1"),
        ("means", "u1", (64,)),  # Of 8x8 blocks
    ]
)
NONE = np.zeros(0, FINGERPRINT)
_GRID = 64
_JPEG_ERROR, _WORST_JPEG_ERROR = 1.0, 4  # Of a block's mean, in grey levels
_MOST_COMPARED = 64  # Images with the very same areas


def digest(*parts: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(b"".join(parts), digest_size=8).digest(), "little")


def centred_grid(pixels: np.ndarray) -> np.ndarray:
    """H,W,C -> 64,64,C samples, which mirror and turn exactly as the image does."""
    height, width = pixels.shape[:2]
    if height == width == _GRID:
        return pixels
    return pixels.take(_centred(height), 0).take(_centred(width), 1)


@functools.lru_cache(maxsize=256)
def _centred(length: int) -> np.ndarray:
    half = np.arange(1, _GRID, 2) * length // (2 * _GRID)
    return np.concatenate([half, length - 1 - half[::-1]])


def pixel_digest(pixels: np.ndarray, grid: np.ndarray) -> int:
    """Of H,W,C pixels and their `centred_grid`. Grey has the digest of three equal channels.

    Sums along rows and columns see every pixel at the speed of memory, and a mirror or a turn only
    reorders them. They overflow, which flat patches can hide in, so the grid adds exact ones.
    """
    bits = np.dtype(f"u{pixels.itemsize}")  # Sums of floats would depend on their order.
    exact = np.dtype("u8" if bits.itemsize > 2 else "u4")
    repeats = 3 if pixels.shape[2] == 1 else 1
    parts = []
    for array, dtype in [(pixels, bits)] * (max(pixels.shape[:2]) > _GRID) + [(grid, exact)]:
        rows = array.view(bits).reshape(len(array), -1)
        columns = np.einsum("hx->x", rows, dtype=dtype).reshape(-1, array.shape[2])
        sums = np.einsum("hx->h", rows, dtype=dtype), np.einsum("wc->w", columns)
        lines = [line * repeats for line in sums] if repeats > 1 else sums
        parts += sorted([min(line.tobytes(), line[::-1].tobytes()) for line in lines])
    return digest(*parts, np.einsum("wc->c", columns).tobytes() * repeats)


@dataclass(frozen=True, eq=False)
class History:
    """The fingerprints of what a model and its ancestors were trained on, and were scored on."""

    trained: np.ndarray = field(default_factory=NONE.copy)
    held_out: np.ndarray = field(default_factory=NONE.copy)

    def extended(self, trained: np.ndarray = NONE, held_out: np.ndarray = NONE) -> "History":
        trained = _distinct(self.trained, trained)
        held_out = _distinct(self.held_out, held_out)
        return History(trained, held_out[~np.isin(held_out["pixels"], trained["pixels"])])

    def trained_groups(self, images: np.ndarray) -> np.ndarray:
        """The groups trained on, if these images are of the same data: any set has a `part1`."""
        groups = self.trained["group"]
        return groups[groups != 0] if groups.any() and self.knows(images).any() else groups[:0]

    def knows(self, images: np.ndarray) -> np.ndarray:
        return is_among(images, self.trained) | is_among(images, self.held_out)


def _distinct(*parts: np.ndarray) -> np.ndarray:
    joined = np.concatenate(parts[::-1])
    return joined[np.unique(joined["pixels"], return_index=True)[1]]


def is_among(images: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each of N fingerprints, whether it is a known image or a JPEG copy of one."""
    found = np.isin(images["pixels"], known["pixels"])
    order = np.argsort(known["areas"])
    areas = known["areas"][order]
    first = np.searchsorted(areas, images["areas"], "left")
    end = np.searchsorted(areas, images["areas"], "right")
    has_lossy = images["lossy"] | known["lossy"].any()
    for index in np.flatnonzero(~found & (first < end) & (images["areas"] != 0) & has_lossy):
        image, others = images[index], known[order[first[index] : end[index]][:_MOST_COMPARED]]
        ways = np.reshape(orientations(image["means"].reshape(8, 8)), (8, 1, 64))
        errors = abs(others["means"].astype(int) - ways)
        alike = (errors.mean(2) <= _JPEG_ERROR) & (errors.max(2) <= _WORST_JPEG_ERROR)
        found[index] = (alike & (others["lossy"] | image["lossy"])).any()
    return found


def orientations(array: np.ndarray) -> list[np.ndarray]:
    """The eight ways to mirror and turn the first two axes, the unchanged one first."""
    sides = array, array.swapaxes(0, 1)
    return [side[::rows, ::columns] for side in sides for rows in (1, -1) for columns in (1, -1)]
