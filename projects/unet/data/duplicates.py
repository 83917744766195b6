"""Finds images that are the same, or nearly."""

import hashlib
from collections import Counter

import cv2
import numpy as np

from .cache import Arrays, Cache, Writer, cache_key
from .parallel import map_on_all_cores
from .scan import Scan

SAME, NEAR = 2.0, 0.9  # Similarities: of a copy, and the least of a near-duplicate
_RESAVED, _JPEG_ERROR = 0.998, 3  # A similarity, and grey levels a pixel
_BLOCK, _ROUNDS, _BITS, _NEIGHBOURS = 1024, 6, 14, 4


def similar_pairs(scans: list[Scan], cache: Cache) -> tuple[np.ndarray, np.ndarray]:
    """P,2 indices into the scans laid end to end, and P similarities: SAME, or a correlation."""

    def build(_: Writer) -> Arrays:
        facts = np.concatenate([scan.facts for scan in scans])
        pairs, similarity = _near(np.concatenate([scan.arrays["thumbnails"] for scan in scans]))
        places = [(scan, index) for scan in scans for index in range(len(scan.samples))]
        first, second = facts[pairs[:, 0]], facts[pairs[:, 1]]
        resaved = (similarity >= _RESAVED) & (first["runs"] > 1)
        for key in ("height", "width", "channels", "dtype", "mask_sum"):
            resaved &= first[key] == second[key]
        suspects = pairs[resaved]
        resaved[resaved] = map_on_all_cores(
            lambda at: _is_resaved(*(places[i] for i in suspects[at])), len(suspects), "Comparing"
        )
        copies = _copies(places, facts)
        return {
            "pairs": np.concatenate([pairs, copies]),
            "similarity": np.concatenate(
                [np.where(resaved, SAME, similarity), [SAME] * len(copies)]
            ),
        }

    arrays, _ = cache.entry(cache_key(["similar", *(scan.key for scan in scans)]), build)
    return arrays["pairs"], arrays["similarity"]


def _is_resaved(*places: tuple[Scan, int]) -> bool:
    """Whether two images with the very same mask differ by no more than JPEG makes them."""
    if not any(scan.samples[i].image.lower().endswith((".jpg", ".jpeg")) for scan, i in places):
        return False
    first, second = (scan.image(index) for scan, index in places)
    return cv2.norm(first, second, cv2.NORM_L1) <= _JPEG_ERROR * first.size


def _copies(places: list[tuple[Scan, int]], facts: np.ndarray) -> np.ndarray:
    """Pairs with identical pixels. Only images whose sampled checksums collide are read again."""
    keys = facts[["height", "width", "image_sum"]].tolist()
    counts = Counter(keys)
    suspects = [index for index, key in enumerate(keys) if counts[key] > 1]

    def digest(at: int) -> bytes:
        scan, index = places[suspects[at]]
        return hashlib.sha256(np.ascontiguousarray(scan.image(index)).data).digest()

    digests = map_on_all_cores(digest, len(suspects), "Comparing")
    firsts: dict[bytes, int] = {}
    pairs = [
        (firsts.setdefault(d, index), index) for d, index in zip(digests, suspects, strict=True)
    ]
    return np.array([pair for pair in pairs if pair[0] != pair[1]], np.int64).reshape(-1, 2)


def _near(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's closest few. Large sets are compared in blocks sorted by random projections."""
    count, random = len(thumbnails), np.random.default_rng(0)
    vectors = thumbnails.astype(np.float32)
    found, scores = [], []
    for _ in range(1 if count <= 4 * _BLOCK else _ROUNDS):
        projected = vectors @ random.standard_normal((vectors.shape[1], _BITS), np.float32)
        order = np.argsort((projected > np.median(projected, axis=0)) @ (1 << np.arange(_BITS)))
        for block in np.array_split(order, 1 if count <= 4 * _BLOCK else count // _BLOCK * 4):
            similarity = vectors[block] @ vectors[block].T
            np.fill_diagonal(similarity, 0)
            rows = np.arange(len(block))
            for _ in range(_NEIGHBOURS):
                best = similarity.argmax(axis=1)
                score = similarity[rows, best]
                if not (near := score >= NEAR).any():
                    break
                found.append(np.sort(np.stack([block[near], block[best[near]]], axis=1), axis=1))
                scores.append(score[near])
                similarity[rows, best] = 0
    if not found:
        return np.zeros((0, 2), np.int64), np.zeros(0)
    pairs = np.concatenate(found)
    _, distinct = np.unique(pairs[:, 0] * count + pairs[:, 1], return_index=True)
    return pairs[distinct], np.concatenate(scores)[distinct]


def connect(count: int, pairs: np.ndarray, largest: np.ndarray | None = None) -> np.ndarray:
    """For each of `count` items, the first item of the group that the P,2 pairs link it into.

    A pair is skipped if it would make a group larger than its entry of `largest` (P).
    """
    parents, sizes = list(range(count)), [1] * count

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    limits = [count] * len(pairs) if largest is None else largest.tolist()
    for (first, second), limit in zip(pairs.tolist(), limits, strict=True):
        low, high = sorted((root(first), root(second)))
        if low != high and sizes[low] + sizes[high] <= limit:
            parents[high] = low
            sizes[low] += sizes[high]
    return np.array([root(item) for item in range(count)], np.int64)
