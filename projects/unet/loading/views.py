"""Large pieces of the training images, cached with what a frozen network makes of them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np
from detectron2.utils import comm
from tqdm import tqdm

from ..augment.draws import Draws, log_between
from ..augment.layout import plan_layout
from ..augment.recipe import Recipe
from ..data.store.cache import ABSENT, Arrays, Cache, Writer, cache_key
from ..data.store.samples import pick_anchors
from .mapper import UnetDatasetMapper
from .sampling import Sampler
from .windows import augment_one

_SEED = 0  # Not the run's, so that the next run finds these views in the cache
_VIEWS_AN_ENTRY = 64
_ANCHORS = 8  # For each class of a view


@dataclass(frozen=True)
class FrozenNetwork:
    """A transformer, or a teacher.

    `run` takes raw pixels H,W,C to its output h,w,width and, if it is a teacher, H,W labels.
    """

    run: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]
    key: str  # Changes with anything that changes its output
    stride: int
    width: int
    side: int  # Of the views that suit it


class _Draw(NamedTuple):
    source: int  # Which mapper's image it shows
    image: int
    number: int
    anchor: np.ndarray
    recipe: Recipe
    size: tuple[int, int]


class Views:
    """About `pixels` pixels of data, each view at its own scale and orientation.

    The first mapper's images have labels. A second one's get those of the network.
    It stands for a `Dataset` in a loader. `complete` is false if the cache lacks the room.
    """

    def __init__(
        self,
        mappers: Sequence[UnetDatasetMapper],
        network: FrozenNetwork,
        pixels: float,
        cache: Cache,
    ) -> None:
        self.info, self.network, self._mappers = mappers[0].dataset.info, network, mappers
        # By the root, so that a few images of either kind are neither drowned nor dwelt on
        shares = np.sqrt([(m.dataset.sizes.prod(1) * m.zooms**2).sum() for m in mappers])
        shares *= pixels / shares.sum()
        draws = [draw for source, share in enumerate(shares) for draw in self._draws(source, share)]
        self.sizes = np.array([draw.size for draw in draws])
        self.zooms = np.ones(len(draws))
        groups = [draws[i : i + _VIEWS_AN_ENTRY] for i in range(0, len(draws), _VIEWS_AN_ENTRY)]
        key = cache_key(
            [network.key, *(part for m in mappers for part in (m.dataset.key, m.zooms))]
        )
        hidden = None if comm.is_main_process() else True  # None: shown on a terminal only.
        entries = {}
        with tqdm(None, "Caching views", len(draws), leave=False, disable=hidden) as progress:
            # Each process begins with its own share, and then finds the others' in the cache.
            rank, ranks = comm.get_rank(), comm.get_world_size()
            for at in sorted(range(len(groups)), key=lambda at: (at - rank) % ranks):
                build = functools.partial(self._build, groups[at], progress)
                entries[at] = cache.entry(cache_key([key, groups[at]]), build)
                self.complete = bool((entries[at][0]["offsets"] != ABSENT).all())
                if not self.complete:
                    return
        arrays, self._blobs = zip(*(entries[at] for at in range(len(groups))), strict=True)
        self._offsets = np.concatenate([entry["offsets"] for entry in arrays])
        self.class_pixels = np.sum([entry["class_pixels"] for entry in arrays], 0)
        firsts = np.outer(range(0, len(draws), _VIEWS_AN_ENTRY), (0, 1, 0, 0))
        anchors = np.concatenate([e["anchors"] + f for e, f in zip(arrays, firsts, strict=True)])
        self.anchors = [anchors[anchors[:, 0] == k, 1:] for k in range(self.info.num_classes)]

    def __len__(self) -> int:
        return len(self.sizes)

    def load(self, index: int) -> list[np.ndarray]:
        """The H,W,C image, its H,W mask, and the network's float16 output h,w,width."""
        size, image = self.sizes[index], self.info.image
        parts = [
            ((*size, image.channels), image.dtype),
            (tuple(size), self.info.mask_dtype),
            ((*-(-size // self.network.stride), self.network.width), np.float16),
        ]
        blob = self._blobs[index // _VIEWS_AN_ENTRY]
        return [blob.view(at, *part) for at, part in zip(self._offsets[index], parts, strict=True)]

    def _draws(self, source: int, pixels: float) -> Iterator[_Draw]:
        """Shuffled passes over the images, and a view of any class that those would leave out."""
        mapper = self._mappers[source]
        dataset, recipe = mapper.dataset, mapper.recipe.without_colour()
        assert recipe.crop_size
        side, (low, high) = max(self.network.side, *recipe.crop_size), recipe.scale
        recipe = replace(recipe, crop_size=(side, side), quarter_turns=False)  # Crops are turned.
        sampler = Sampler(dataset, 1, recipe.rare_class_share / 2)
        aimed = [rows[len(rows) // 2] for rows in dataset.anchors if len(rows)]
        for number in count():
            draws = Draws(_SEED, number, 1)
            (index,), (anchor,) = sampler(draws)
            if number < len(aimed):
                index, anchor = aimed[number][0], aimed[number][1:].astype(float)
            zoom = float(log_between(low, high, draws.uniform("view", 1))[0, 0])
            own = replace(recipe, scale=(zoom, zoom))  # So that no view is mostly padding
            size = plan_layout(own, dataset.sizes[[index]], mapper.zooms[index]).canvas
            yield _Draw(source, int(index), number, anchor, own, size)
            pixels -= size[0] * size[1]
            if pixels <= 0 and number + 1 >= len(aimed):
                return

    def _build(self, draws: list[_Draw], progress: tqdm, writer: Writer) -> Arrays:
        offsets, anchors, classes = [], [], self.info.num_classes
        class_pixels = np.zeros(classes, np.int64)
        for place, draw in enumerate(draws):
            pixels, mask, output = self._make(draw)
            offsets.append([writer.write(array) for array in (pixels, mask, output)])
            if ABSENT in offsets[-1]:
                writer.keep = False
                return {"offsets": np.array(offsets)}
            ids, spots = pick_anchors(mask.ravel(), np.ones(mask.size, np.int32), _ANCHORS)
            places = np.full(len(ids), place)
            anchors.append(np.stack([ids, places, *np.divmod(spots, mask.shape[1])], 1))
            class_pixels += np.bincount(mask.ravel(), minlength=classes)[:classes]
            progress.update()
        return {
            "offsets": np.array(offsets),
            "anchors": np.concatenate(anchors),
            "class_pixels": class_pixels,
        }

    def _make(self, draw: _Draw) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        info, mapper = self.info, self._mappers[draw.source]
        image, mask = mapper.dataset.load(draw.image)
        mask = np.zeros_like(mask) if draw.source else mask  # So that only the padding stays void
        draws, zoom = Draws(_SEED, draw.number, 1), mapper.zooms[draw.image]
        view, labels = augment_one(draw.recipe, info, image, mask, draws, zoom, draw.anchor)
        view = view if info.image.dtype == "float32" else view.round()
        pixels = np.ascontiguousarray(view.permute(1, 2, 0).numpy(), info.image.dtype)
        mask = labels.numpy().astype(info.mask_dtype)
        output, guessed = self.network.run(pixels)
        if draw.source:
            assert guessed is not None
            mask[mask == 0] = guessed[mask == 0]
        return pixels, mask, output.astype(np.float16)
