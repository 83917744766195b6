"""Train for a time budget, and score on the validation split: the planner beside its peers.

fast: the planner with --fast. beside: the planner of another checkout. nnU-Net: see peer_nnunet.py.
plain: UNet-DS8-Semantic's recipe through the stock model's forward, in fp32.
smp: segmentation_models.pytorch's UNet on a pretrained ResNet-18, with AdamW, cross-entropy and
Dice, mixed precision and channels_last.

plain and smp read the product's cache and use Detectron2's augmentations. Their cosine schedule
follows the clock, and only their training counts toward the budget.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.modeling import build_model
from torch import Tensor, nn
from torch.nn import functional as F

from unet import load_config
from unet.data.dataset import Data
from unet.data.opening import open_data
from unet.evaluation.metrics import overall_scores
from unet.hardware import keep_freed_memory
from unet.modeling.backbone import pad_to_multiple
from unet.modeling.confusion import confusion_matrix
from unet.modeling.segmentor import dense_logits

from . import peer_nnunet
from .race import DEVICE, Options, autocast, isolated
from .table import print_header, print_row

Result = tuple[float, int]  # mIoU and steps


def as_batch(images: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(images)).to(DEVICE).permute(0, 3, 1, 2).float()


def draw(data: Data, count: int, side: int) -> tuple[Tensor, Tensor]:
    """Images N,C,H,W and targets N,H,W, padded to the largest crop."""
    assert data.train
    crop, flip = T.RandomCrop("absolute", (side, side)), T.RandomFlip()
    augment = T.AugmentationList(
        [crop, flip, T.RandomBrightness(0.6, 1.4), T.RandomContrast(0.7, 1.3)]
    )
    samples = []
    for index in np.random.randint(len(data.train), size=count):
        image, mask = data.train.load(index)
        augment(sample := T.AugInput(image, sem_seg=mask))
        samples.append(sample)
    size = np.max([sample.sem_seg.shape for sample in samples], axis=0)
    gaps = [[(0, gap) for gap in size - sample.sem_seg.shape] for sample in samples]
    pairs = list(zip(samples, gaps, strict=True))
    masks = [np.pad(s.sem_seg, gap, constant_values=data.info.ignore_value) for s, gap in pairs]
    images = as_batch([np.pad(s.image, [*gap, (0, 0)]) for s, gap in pairs])
    return images, torch.from_numpy(np.stack(masks)).to(DEVICE).long()


def fit(optimizer: torch.optim.Optimizer, loss: Callable[[], Tensor], minutes: float) -> int:
    rate, began = optimizer.defaults["lr"], time.monotonic()
    steps = 0
    while (done := (time.monotonic() - began) / 60 / minutes) < 1:
        steps += 1
        optimizer.param_groups[0]["lr"] = rate * min(
            done / 0.05, (1 + math.cos(math.pi * done)) / 2
        )
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    return steps


@torch.no_grad()
def score(model: nn.Module, logits: Callable[[Tensor], Tensor], data: Data) -> float:
    model.eval()
    matrices = []
    for image, mask in map(data.test[0].load, range(len(data.test[0]))):
        labels, truth = logits(as_batch([image]))[0].argmax(0).cpu(), torch.tensor(mask)
        matrices.append(
            confusion_matrix(labels, truth, data.info.num_classes, data.info.ignore_value)
        )
    return overall_scores(torch.stack(matrices).sum(0).cpu().numpy())["mIoU"]


def plain(name: str, minutes: float) -> Result:
    data, cfg = open_data([name]), load_config("UNet-DS8-Semantic")
    info = data.info
    cfg.MODEL.SEM_SEG_HEAD.update(NUM_CLASSES=info.num_classes, IGNORE_VALUE=info.ignore_value)
    cfg.MODEL.update(PIXEL_MEAN=info.mean, PIXEL_STD=info.std)
    model = build_model(cfg)

    def loss() -> Tensor:
        pairs = zip(*draw(data, 16, 384), strict=True)
        return model([{"image": image, "sem_seg": mask} for image, mask in pairs])["loss_sem_seg"]

    steps = fit(torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-4), loss, minutes)
    return score(model, lambda images: dense_logits(model, images), data), steps


def smp(name: str, minutes: float) -> Result:
    import segmentation_models_pytorch as peer

    data = open_data([name])
    info = data.info
    model = peer.Unet(
        "tu-resnet18.a1_in1k",
        encoder_weights=True,
        in_channels=len(info.mean),
        classes=info.num_classes,
    )
    model.to(DEVICE, memory_format=torch.channels_last)
    dice = peer.losses.DiceLoss("multiclass", ignore_index=info.ignore_value)
    mean, std = (torch.tensor(x, device=DEVICE).view(-1, 1, 1) for x in (info.mean, info.std))

    def logits(images: Tensor) -> Tensor:
        with autocast():
            padded = model(pad_to_multiple((images - mean) / std, 32))
        return padded[..., : images.shape[2], : images.shape[3]].float().contiguous()

    def loss() -> Tensor:
        images, targets = draw(data, 8, 224)
        scores = logits(images)
        return F.cross_entropy(scores, targets, ignore_index=info.ignore_value) + dice(
            scores, targets
        )

    steps = fit(torch.optim.AdamW(model.parameters(), 1e-3, fused=True), loss, minutes)
    return score(model, logits, data), steps


def planned(name: str, minutes: float, flags: Sequence[str] = (), checkout: str = "") -> Result:
    code = {"PYTHONPATH": os.path.join(checkout, "projects")} if checkout else {}
    with tempfile.TemporaryDirectory() as output, tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "unet_command", "train", "--data", name, *flags]
        command += ["--minutes", str(minutes), "SEED", "0", "OUTPUT_DIR", output]
        command += ["DATALOADER.CACHE_DIR", cache]  # So that no earlier run's views are found
        subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | code)
        last = json.loads(Path(output, "metrics.json").read_text().splitlines()[-1])
    return last["sem_seg/mIoU"], last["iteration"]


def nnunet(name: str, minutes: float) -> Result:
    return isolated(peer_nnunet.train_and_score, os.path.abspath(name), minutes)


def run(options: Options) -> None:
    contenders: dict[str, Callable[[str, float], Result]] = {"unet": planned}
    contenders["fast"] = partial(planned, flags=["--fast"])
    if options.beside:
        contenders["beside"] = partial(planned, checkout=options.beside)
    contenders |= {"smp": smp, "nnU-Net": nnunet, "plain": plain}
    names = options.chosen_contenders(list(contenders))
    keep_freed_memory()  # The baselines get the product's allocator setting too.
    print_header(f"mIoU after {options.minutes:g} minutes (steps, minutes in all)", names)
    for data in options.data:
        cells = []
        for name in names:
            torch.manual_seed(0)
            np.random.seed(0)
            began = time.monotonic()
            miou, steps = contenders[name](data, options.minutes)
            cells.append(f"{miou:.1f} ({steps}, {(time.monotonic() - began) / 60:.1f})")
        print_row([Path(data).name, *cells])
