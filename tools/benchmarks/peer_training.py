"""The config's recipe, trained as a careful user of each peer would."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.data import transforms as T
from detectron2.engine import DefaultTrainer, HookBase, hooks
from detectron2.modeling import build_model
from torch import Tensor, nn
from torch.nn import functional as F

from unet.hardware import keep_freed_memory
from unet.modeling.segmentor import head_logits

from .peer_loading import Pairs, batches
from .race import DEVICE, Clock, autocast


def loop(
    clock: Clock,
    cfg: CfgNode,
    files: Pairs,
    network: Callable[[CfgNode, int], nn.Module],
    compiled: bool = False,
) -> None:
    """A peer's network on MONAI's loader, which also serves smp: that ships none."""
    loader = batches(cfg, files)
    first = next(loader)
    model = network(cfg, first[0].shape[1])
    _fit(clock, model, model, itertools.chain([first], loader), compiled)


def step_alone(clock: Clock, cfg: CfgNode) -> None:
    """A bound for such loops: no loading or augmentation, and the product's allocator setting."""
    keep_freed_memory()
    model, shape = build_model(cfg), (cfg.SOLVER.IMS_PER_BATCH, *cfg.INPUT.CROP.SIZE)
    images = torch.randn(*shape, 3, device=DEVICE).permute(0, 3, 1, 2)
    targets = torch.randint(model.sem_seg_head.num_classes, shape, device=DEVICE)
    _fit(clock, model, lambda x: head_logits(model, x), itertools.repeat((images, targets)), False)


def _fit(
    clock: Clock,
    model: nn.Module,
    logits: Callable[[Tensor], Tensor],
    loader: Iterator[tuple[Tensor, Tensor]],
    compiled: bool,
) -> None:
    torch.backends.cudnn.benchmark = True
    model.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-4, fused=True)

    @torch.compile(disable=not compiled)
    def loss(images: Tensor, targets: Tensor) -> Tensor:
        with autocast():
            scores = logits(images.contiguous(memory_format=torch.channels_last))
            return F.cross_entropy(scores, targets, ignore_index=255)

    for images, targets in loader:
        optimizer.zero_grad()
        loss(images, targets).backward()
        optimizer.step()
        clock.tick()


def stock(clock: Clock, cfg: CfgNode, files: Pairs) -> None:
    """Detectron2's own trainer, loader, mapper and augmentations."""
    keys = cfg.INPUT
    augmentations = [
        T.RandomCrop(keys.CROP.TYPE, keys.CROP.SIZE),
        T.RandomFlip(),
        T.RandomBrightness(*keys.ENABLE_RANDOM_BRIGHTNESS),
        T.RandomContrast(*keys.ENABLE_RANDOM_CONTRAST),
    ]

    class Trainer(DefaultTrainer):
        @classmethod
        def build_train_loader(cls, cfg: CfgNode) -> Iterable:
            return build_detection_train_loader(
                dataset=[{"file_name": str(i), "sem_seg_file_name": str(m)} for i, m in files],
                mapper=DatasetMapper(True, augmentations=augmentations, image_format=keys.FORMAT),
                total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
                aspect_ratio_grouping=False,
                num_workers=cfg.DATALOADER.NUM_WORKERS,
            )

        def build_hooks(self) -> list[HookBase]:
            return [hooks.LRScheduler(), hooks.CallbackHook(after_step=lambda _: clock.tick())]

    cfg.SOLVER.WARMUP_ITERS = 1000
    Trainer(cfg).train()
