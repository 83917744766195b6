"""What benchmark_train.py compares with. Both train the product's plain network and recipe.

stock: Detectron2's own trainer, loader, mapper and augmentations.
loop: a careful PyTorch loop with mixed precision, channels_last and a fused optimizer. Its batch is
ready on the device, so it is an upper bound for a library that trains this network that way.
"""

import argparse
import itertools
import json
from collections.abc import Iterable
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.data import transforms as T
from detectron2.engine import DefaultTrainer, HookBase, hooks
from detectron2.modeling import build_model
from detectron2.utils.events import JSONWriter
from torch.nn import functional as F

from unet import load_config
from unet.hardware import fast_dtype


class StockTrainer(DefaultTrainer):
    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable:
        keys = cfg.INPUT
        sizes = keys.MIN_SIZE_TRAIN, keys.MAX_SIZE_TRAIN, keys.MIN_SIZE_TRAIN_SAMPLING
        augmentations = [T.ResizeShortestEdge(*sizes), T.RandomCrop(keys.CROP.TYPE, keys.CROP.SIZE)]
        augmentations.append(T.RandomFlip())
        if keys.ENABLE_RANDOM_BRIGHTNESS:
            augmentations.append(T.RandomBrightness(*keys.ENABLE_RANDOM_BRIGHTNESS))
        if keys.ENABLE_RANDOM_CONTRAST:
            augmentations.append(T.RandomContrast(*keys.ENABLE_RANDOM_CONTRAST))
        root = Path(cfg.DATASETS.TRAIN[0].removesuffix(":all"))
        records = [
            {"file_name": str(path), "sem_seg_file_name": f"{root}/masks/train/{path.stem}.png"}
            for path in sorted(root.glob("images/train/*.jpg"))
        ]
        return build_detection_train_loader(
            dataset=records,
            mapper=DatasetMapper(True, augmentations=augmentations, image_format=keys.FORMAT),
            total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
            aspect_ratio_grouping=False,
            num_workers=cfg.DATALOADER.NUM_WORKERS,
        )

    def build_hooks(self) -> list[HookBase]:
        writer = JSONWriter(f"{self.cfg.OUTPUT_DIR}/metrics.json")
        return [hooks.LRScheduler(), hooks.PeriodicWriter([writer], period=1)]


def loop(cfg: CfgNode, compiled: bool) -> None:
    torch.backends.cudnn.benchmark = True
    model = build_model(cfg).to(memory_format=torch.channels_last)
    device, batch, size = model.device, cfg.SOLVER.IMS_PER_BATCH, cfg.INPUT.CROP.SIZE
    images = torch.randn(batch, *size, 3, device=device).permute(0, 3, 1, 2)
    targets = torch.randint(model.sem_seg_head.num_classes, (batch, *size), device=device)
    optimizer = torch.optim.SGD(model.parameters(), cfg.SOLVER.BASE_LR, 0.9, fused=True)
    dtype = fast_dtype(device)

    @torch.compile(disable=not compiled)
    def loss() -> torch.Tensor:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = model.sem_seg_head.layers(model.backbone(images))
            return F.cross_entropy(model.sem_seg_head.upsample(logits), targets)

    with open(f"{cfg.OUTPUT_DIR}/metrics.json", "w") as metrics:
        for iteration in itertools.count():
            optimizer.zero_grad()
            (value := loss()).backward()
            optimizer.step()
            if device.type == "cpu" or iteration % 20 == 0:
                line = json.dumps({"iteration": iteration, "total_loss": value.item()})
                print(line, file=metrics, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["stock", "loop", "compiled-loop"])
    parser.add_argument("--config-file", required=True)
    args, opts = parser.parse_known_args()
    cfg = load_config(args.config_file, opts)
    Path(cfg.OUTPUT_DIR).mkdir(parents=True)
    if args.peer == "stock":
        cfg.SOLVER.WARMUP_ITERS = 1000
        StockTrainer(cfg).train()
    else:
        loop(cfg, compiled=args.peer == "compiled-loop")


if __name__ == "__main__":
    main()
