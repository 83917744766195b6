"""The training loader: prefetched windows in reused buffers, and the module that augments them."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from detectron2.utils import comm
from torch import Tensor

from ..augment.draws import Draws
from ..augment.pipeline import BatchAugment, as_batch
from ..data.dataset import Dataset
from ..errors import UserError
from ..io.threads import map_ahead
from .mapper import UnetDatasetMapper
from .sampling import Sampler

Batch = dict[str, Tensor]

MAX_BATCH_BYTES = 2**31
_PREFETCHED = 2
_HELD = 2  # Batches that the caller may be using: the newest and the one before


class TrainLoader:
    """Gives this rank's share of each global batch, as host tensors of fixed shapes.

    A batch depends on the seed and the iteration alone. Move it to the device, where
    `loader.augment(batch)` gives the images and targets.

    Args:
        total_batch_size: over all ranks.
        seed: negative for a fresh one, shared by the ranks.
        num_workers: threads that decode and cut; with 0 the prefetch thread does it.
        pin_memory: by default, where there is a GPU.
    """

    _augment_type = BatchAugment

    def __init__(
        self,
        mapper: UnetDatasetMapper,
        *,
        total_batch_size: int,
        seed: int = 0,
        num_workers: int = 4,
        pin_memory: bool | None = None,
    ) -> None:
        self.mapper, self.dataset, self.total_batch_size = mapper, mapper.dataset, total_batch_size
        self.seed = seed if seed >= 0 else int(comm.shared_random_seed())
        self.pin_memory = torch.cuda.is_available() if pin_memory is None else pin_memory
        own = _own_slots(total_batch_size)
        self._cutter = cutter = mapper.build_cutter()
        recipe = cutter.recipe
        # Mixing needs whole pairs of slots, even where one of a pair is another rank's.
        self._slots = range(own.start // 2 * 2, own.stop + own.stop % 2) if recipe.mixes else own
        self.threads = min(max(num_workers, 1), len(self._slots))
        self._check_size()
        rare_share = 0.0 if recipe.crop_size is None else recipe.rare_class_share
        self._sampler = Sampler(self.dataset, total_batch_size, rare_share)
        keep = slice(own.start - self._slots.start, own.stop - self._slots.start)
        self.augment = self._augment_type(recipe, cutter.layout, self.dataset.info, keep)

    def __iter__(self) -> Iterator[Batch]:
        return self.batches(0)

    def batches(self, start_iter: int) -> Generator[Batch, None, None]:
        """The batches from that iteration on. Each is overwritten once two more are taken."""
        ring = [self._new_buffers() for _ in range(_PREFETCHED + _HELD)]
        jobs = enumerate(itertools.cycle(ring), start_iter)
        with ThreadPoolExecutor(self.threads, "unet-cut") as workers:
            filled = map_ahead(lambda job: self._fill(*job, workers), jobs, lambda: _PREFETCHED, 1)
            with closing(filled):
                yield from (batch.result() for batch in filled)

    def _plan(self, iteration: int) -> tuple[list[tuple[int, Any]], dict[str, np.ndarray]]:
        """Each of this rank's rows as (image index, job), and the rows' settings."""
        draws = Draws(self.seed, iteration, self._slots.stop)
        indices, anchors = self._sampler(draws)
        sizes, zooms = self.dataset.sizes[indices], self.mapper.zooms[indices]
        jobs, warp = self._cutter.plan(draws, sizes, anchors, zooms)
        settings = {"warp": warp, **self.augment.draw(draws)}
        first = self._slots.start
        rows = list(zip(indices[first:].tolist(), jobs[first:], strict=True))
        return rows, {key: values[first:] for key, values in settings.items()}

    def _empty_batch(self) -> Batch:
        return as_batch(*self._cutter.empty_windows(len(self._slots)), self._plan(0)[1])

    def _new_buffers(self) -> Batch:
        batch = self._empty_batch()
        return {key: x.pin_memory() for key, x in batch.items()} if self.pin_memory else batch

    def _fill(self, iteration: int, batch: Batch, workers: ThreadPoolExecutor) -> Batch:
        # NumPy only: PyTorch would start a team of OpenMP threads for each of ours.
        rows, settings = self._plan(iteration)
        for key, values in settings.items():
            batch[key].numpy()[:] = values
        waiting = iter(list(enumerate(rows)))  # Shared: a free thread takes the next row.

        def cut_rows() -> None:
            for row, (index, job) in waiting:
                self._cut(job, index, batch, row)

        helpers = [workers.submit(cut_rows) for _ in range(self.threads - 1)]
        cut_rows()
        for helper in helpers:
            helper.result()
        return dict(batch)

    def _cut(self, job: Any, index: int, batch: Batch, row: int) -> None:
        self._cutter.cut(job, *self.dataset.load(index), *self._windows(batch, row))

    def _windows(self, batch: Batch, row: int) -> tuple[np.ndarray, np.ndarray]:
        pixels, labels = batch["image"].numpy()[row], batch["mask"].numpy()[row]
        return pixels.view(self._cutter.dtype), labels.view(self.dataset.info.mask_dtype)

    def _check_size(self) -> None:
        height, width = self._cutter.layout.window
        channels = self.dataset.info.image.channels
        size = len(self._slots) * height * width * channels * self._cutter.dtype.itemsize
        if size > MAX_BATCH_BYTES:
            raise UserError(
                f"A batch of {len(self._slots)} samples of {height}x{width} pixels takes "
                f"{size / 2**30:.1f} GiB, and the limit is {MAX_BATCH_BYTES / 2**30:g}. Train on "
                "crops (INPUT.CROP), or lower INPUT.MIN_SIZE_TRAIN or SOLVER.IMS_PER_BATCH."
            )


def _own_slots(total_batch_size: int) -> range:
    rank, world_size = comm.get_rank(), comm.get_world_size()
    if total_batch_size < 1 or total_batch_size % world_size:
        raise UserError(
            f"SOLVER.IMS_PER_BATCH is {total_batch_size}, but must be a positive multiple of the "
            f"number of processes, {world_size}."
        )
    share = total_batch_size // world_size
    return range(rank * share, (rank + 1) * share)


def build_train_loader(
    cfg: CfgNode,
    augmentations: Sequence[T.Augmentation | T.Transform] | None = None,
    dataset: Dataset | None = None,
) -> TrainLoader:
    """The loader of `dataset`, or of DATASETS.TRAIN. Stock `augmentations` replace the config's."""
    if cfg.DATALOADER.SAMPLER_TRAIN != "TrainingSampler":
        raise UserError(
            f"DATALOADER.SAMPLER_TRAIN {cfg.DATALOADER.SAMPLER_TRAIN} needs a stock loader. "
            "To see rare classes more often, set INPUT.CROP.RARE_CLASS_SHARE."
        )
    return TrainLoader(
        UnetDatasetMapper(cfg, is_train=True, dataset=dataset, augmentations=augmentations),
        total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
        seed=cfg.SEED,
        num_workers=cfg.DATALOADER.NUM_WORKERS,
        pin_memory=torch.device(cfg.MODEL.DEVICE).type == "cuda",
    )
