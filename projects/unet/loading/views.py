"""Large pieces of the training images, cached with what a frozen transformer makes of them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np
from detectron2.utils import comm
from torch import Tensor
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
_LABELLED_PASSES = 3
_ANCHORS = 8  # For each class of a view


@dataclass(frozen=True)
class Tokenizer:
    """A frozen transformer. `run` takes raw pixels 1,C,H,W to tokens 1,width,h,w."""

    run: Callable[[Tensor], Tensor]
    key: str  # Changes with anything that changes its output
    stride: int
    width: int
    side: int  # The most pixels that its attention spans


class _Draw(NamedTuple):
    number: int
    image: int
    anchor: np.ndarray
    recipe: Recipe
    size: tuple[int, int]


class Views:
    """About `pixels` pixels of the mapper's data, each view at its own scale and orientation.

    It stands for a `Dataset` in a loader. `complete` is false if the cache lacks the room.
    """

    def __init__(
        self, mapper: UnetDatasetMapper, tokenizer: Tokenizer, pixels: float, cache: Cache
    ) -> None:
        self.info, self.tokenizer, self._mapper = mapper.dataset.info, tokenizer, mapper
        labelled = mapper.dataset.labelled
        draws = sorted(self._draws(pixels), key=lambda draw: draw.image >= labelled)
        self.labelled = sum(draw.image < labelled for draw in draws)
        self.sizes = np.array([draw.size for draw in draws])
        self.zooms = np.ones(len(draws))
        groups = [draws[i : i + _VIEWS_AN_ENTRY] for i in range(0, len(draws), _VIEWS_AN_ENTRY)]
        source = cache_key([mapper.dataset.key, mapper.zooms, tokenizer.key])
        hidden = None if comm.is_main_process() else True  # None: shown on a terminal only.
        entries = {}
        with tqdm(None, "Caching views", len(draws), leave=False, disable=hidden) as progress:
            # Each process begins with its own share, and then finds the others' in the cache.
            rank, ranks = comm.get_rank(), comm.get_world_size()
            for at in sorted(range(len(groups)), key=lambda at: (at - rank) % ranks):
                build = functools.partial(self._build, groups[at], progress)
                entries[at] = cache.entry(cache_key([source, groups[at]]), build)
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
        """The H,W,C image, its H,W mask, and its float16 tokens h,w,width."""
        size, image = self.sizes[index], self.info.image
        parts = [
            ((*size, image.channels), image.dtype),
            (tuple(size), self.info.mask_dtype),
            ((*-(-size // self.tokenizer.stride), self.tokenizer.width), np.float16),
        ]
        blob = self._blobs[index // _VIEWS_AN_ENTRY]
        return [blob.view(at, *part) for at, part in zip(self._offsets[index], parts, strict=True)]

    def _draws(self, pixels: float) -> Iterator[_Draw]:
        """Shuffled passes over the images, and a view of any class that those would leave out."""
        dataset, recipe = self._mapper.dataset, self._mapper.recipe.without_colour()
        assert recipe.crop_size
        side = max(self.tokenizer.side, *recipe.crop_size)
        recipe = replace(recipe, crop_size=(side, side), quarter_turns=False)  # Crops are turned.
        sampler = Sampler(dataset, 1, recipe.rare_class_share / 2)
        aimed = [rows[len(rows) // 2] for rows in dataset.anchors if len(rows)]
        areas = dataset.sizes.prod(1) * self._mapper.zooms**2
        # With unlabelled images to see, a few labelled ones need not take half of the views.
        labelled_pixels = _LABELLED_PASSES * areas[: dataset.labelled].sum()
        low, high = recipe.scale
        for number in count():
            draws = Draws(_SEED, number, 1)
            (index,), (anchor,) = sampler(draws)
            if number < len(aimed):
                index, anchor = aimed[number][0], aimed[number][1:].astype(float)
            zoom = float(log_between(low, high, draws.uniform("view", 1))[0, 0])
            own = replace(recipe, scale=(zoom, zoom))  # So that no view is mostly padding
            size = plan_layout(own, dataset.sizes[[index]], self._mapper.zooms[index]).canvas
            if len(aimed) <= number and index < dataset.labelled < len(dataset):
                labelled_pixels -= size[0] * size[1]
                if labelled_pixels < 0:
                    continue
            yield _Draw(number, int(index), anchor, own, size)
            pixels -= size[0] * size[1]
            if pixels <= 0 and number + 1 >= len(aimed) + 2 * (dataset.labelled < len(dataset)):
                return

    def _build(self, draws: list[_Draw], progress: tqdm, writer: Writer) -> Arrays:
        info, offsets, anchors, classes = self.info, [], [], self.info.num_classes
        class_pixels = np.zeros(classes, np.int64)
        for place, draw in enumerate(draws):
            source = self._mapper.dataset.load(draw.image)
            draws_of_view, zoom = (
                Draws(_SEED, draw.number, 1),
                float(self._mapper.zooms[draw.image]),
            )
            image, labels = augment_one(
                draw.recipe, info, *source, draws_of_view, zoom, draw.anchor
            )
            image = image if info.image.dtype == "float32" else image.round()
            tokens = self.tokenizer.run(image[None])[0].permute(1, 2, 0).half().cpu().numpy()
            mask = labels.numpy().astype(info.mask_dtype)
            pixels = image.permute(1, 2, 0).numpy().astype(info.image.dtype)
            offsets.append([writer.write(array) for array in (pixels, mask, tokens)])
            if ABSENT in offsets[-1]:
                writer.keep = False
                return {"offsets": np.array(offsets)}
            ids, places = pick_anchors(mask.ravel(), np.ones(mask.size, np.int32), _ANCHORS)
            numbers = np.full(len(ids), place)
            anchors.append(np.stack([ids, numbers, *np.divmod(places, mask.shape[1])], 1))
            class_pixels += np.bincount(mask.ravel(), minlength=classes)[:classes]
            progress.update()
        return {
            "offsets": np.array(offsets),
            "anchors": np.concatenate(anchors),
            "class_pixels": class_pixels,
        }
