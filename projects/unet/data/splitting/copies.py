"""Finds images that are the same, or nearly."""

import zlib

import cv2
import numpy as np

from ...metadata.fingerprints import orientations
from ..store.cache import Arrays, Cache, Writer, cache_key
from ..store.parallel import map_on_all_cores
from ..store.scan import THUMBNAIL, Scan

SAME, NEAR = 2.0, 0.9  # Similarities: of a copy, and the least of a near-duplicate
VERY_ALIKE = 0.98
_RESAVED, _JPEG_ERROR = 0.998, 3  # Of a JPEG copy: least similarity, mean error in grey levels
_BLOCK, _BITS, _NEIGHBOURS = 1024, 14, 4


def similar_pairs(
    scans: list[Scan], cache: Cache, turns: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """P,2 indices into the scans laid end to end, and P similarities: SAME, or a correlation.

    With `turns`, an image is also compared with the others mirrored and turned.
    """

    def joined(name: str) -> np.ndarray:
        return np.concatenate([scan.arrays[name] for scan in scans])

    def build(_: Writer) -> Arrays:
        facts, places = joined("facts"), [(s, i) for s in scans for i in range(len(s.samples))]
        pairs, similarity = _near(joined("thumbnails"))
        first, second = facts[pairs[:, 0]], facts[pairs[:, 1]]
        resaved = (similarity >= _RESAVED) & (first["runs"] > 1)
        resaved &= (first["lossy_image"] | second["lossy_image"]) > 0
        for key in ("height", "width", "channels", "dtype", "mask_sum"):
            resaved &= first[key] == second[key]
        suspects = pairs[resaved]
        resaved[resaved] = map_on_all_cores(
            lambda at: _is_resaved(*(places[i] for i in suspects[at])), len(suspects), "Comparing"
        )
        sums, found = facts["image_sum"], [(pairs, np.where(resaved, SAME, similarity))]
        if turns:
            found.append(_near_when_turned(joined("centred")))
        else:
            sums = sums ^ np.array([zlib.crc32(t.data) for t in joined("thumbnails")], np.uint64)
        copies = links_among(sums)
        found.append((copies, np.full(len(copies), SAME)))
        pairs, similarity = map(np.concatenate, zip(*found, strict=True))
        return {"pairs": pairs, "similarity": similarity}

    arrays, _ = cache.entry(cache_key(["similar", turns, *(scan.key for scan in scans)]), build)
    return arrays["pairs"], arrays["similarity"]


def closest(thumbnails: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each of N thumbnails' similarity to the closest of `others`, mirrored or turned at will."""
    best = np.zeros(len(thumbnails), np.float32)
    for start in range(0, len(others), _BLOCK):
        block = others[start : start + _BLOCK].astype(np.float32)
        turned = block[:, _turned_orders()].reshape(-1, THUMBNAIL**2).T
        for first in range(0, len(thumbnails), _BLOCK):
            rows = slice(first, first + _BLOCK)
            best[rows] = np.maximum(best[rows], (thumbnails[rows] @ turned).max(1))
    return best


def _turned_orders() -> np.ndarray:
    """8,P: the order of a thumbnail's pixels in each orientation."""
    places = np.arange(THUMBNAIL**2).reshape(THUMBNAIL, THUMBNAIL)
    return np.stack([turned.ravel() for turned in orientations(places)])


def links_among(keys: np.ndarray) -> np.ndarray:
    """P,2 pairs that join each of N items to the first with its key. The key 0 joins nothing."""
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    pairs = np.stack([firsts[which], np.arange(len(keys))], axis=1)
    return pairs[(pairs[:, 0] != pairs[:, 1]) & (keys != 0)]


def _is_resaved(*places: tuple[Scan, int]) -> bool:
    """Whether two images of one shape differ by no more than JPEG makes them."""
    first, second = (scan.image(index) for scan, index in places)
    return cv2.norm(first, second, cv2.NORM_L1) <= _JPEG_ERROR * first.size


def _near_when_turned(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that are very alike once each is put the way that best fits one fixed pattern."""
    orders = _turned_orders()
    coarse = np.random.default_rng(0).standard_normal((4, 4), np.float32)
    pattern = cv2.resize(coarse, (THUMBNAIL, THUMBNAIL)).ravel()
    best = (thumbnails @ pattern[orders.argsort(1)].T).argmax(1)
    upright = np.empty_like(thumbnails)
    for way, order in enumerate(orders):
        upright[best == way] = thumbnails[best == way].take(order, 1)
    pairs, similarity = _near(upright, VERY_ALIKE, rounds=1)
    turned = best[pairs[:, 0]] != best[pairs[:, 1]]
    return pairs[turned], similarity[turned]


def _near(
    thumbnails: np.ndarray, least: float = NEAR, rounds: int = 6
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's closest few. Large sets are compared in blocks sorted by random projections."""
    count, random = len(thumbnails), np.random.default_rng(0)
    vectors = thumbnails.astype(np.float32)
    found, scores = [], []
    for _ in range(1 if count <= 4 * _BLOCK else rounds):
        projected = vectors @ random.standard_normal((vectors.shape[1], _BITS), np.float32)
        order = np.argsort((projected > np.median(projected, axis=0)) @ (1 << np.arange(_BITS)))
        for block in np.array_split(order, 1 if count <= 4 * _BLOCK else count // _BLOCK * 4):
            similarity = vectors[block] @ vectors[block].T
            np.fill_diagonal(similarity, 0)
            rows = np.arange(len(block))
            for _ in range(_NEIGHBOURS):
                best = similarity.argmax(axis=1)
                score = similarity[rows, best]
                if not (near := score >= least).any():
                    break
                found.append(np.sort(np.stack([block[near], block[best[near]]], axis=1), axis=1))
                scores.append(score[near])
                similarity[rows, best] = 0
    if not found:
        return np.zeros((0, 2), np.int64), np.zeros(0)
    pairs = np.concatenate(found)
    _, distinct = np.unique(pairs[:, 0] * count + pairs[:, 1], return_index=True)
    return pairs[distinct], np.concatenate(scores)[distinct]
