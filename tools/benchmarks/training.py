"""Training end to end, from files to weights."""

from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine.hooks import CallbackHook

from unet import UnetTrainer

from . import peer_training
from .cases import FRAMES, GREY, MANY_CLASSES, TILES, Images, config, pairs
from .peer_networks import monai_unet, smp_unet
from .race import ON_GPU, Clock, Options
from .table import Table

_FULL = {"SCALE": (0.7, 1.4), "ASPECT": 1.2, "TRANSLATE": 0.1, "ROTATE": 20, "QUARTER_TURNS": True}
_FULL |= {"HUE": 0.05, "SATURATION": 0.3, "VALUE": 0.2, "GAMMA": 1.5, "NOISE": 0.1, "BLUR": 1.5}
_FULL |= {"CUTOUT": 0.3, "CUTMIX": 0.3, "MIXUP": 0.2}
_HEAVY = ["SOLVER.IMS_PER_BATCH", 16 if ON_GPU else 4]
ROWS: dict[str, tuple[str, Images, list]] = {
    "small": ("small", FRAMES, []),
    "medium": ("medium", FRAMES, []),
    "paper": ("paper", FRAMES, _HEAVY),
    "resnet34": ("resnet34", FRAMES, _HEAVY),
    "tiles": ("small", TILES, ["INPUT.CROP.SIZE", (256, 256)]),
    "grey": ("small", GREY, []),
    "classes": ("small", MANY_CLASSES, _HEAVY),
    "augmented": ("small", FRAMES, [w for k, v in _FULL.items() for w in (f"INPUT.AUG.{k}", v)]),
}


def run(options: Options) -> None:
    names = ["unet", "MONAI", "smp", "compiled", "step alone", "stock"]
    table = Table("Training, images a second", names, options)
    for row, (network, images, opts) in options.chosen_rows(ROWS).items():
        cfg = config(network, images, options.folder, *opts)
        files = pairs(Path(cfg.DATASETS.TRAIN[0].removesuffix(":train")), "train")
        loop = partial(peer_training.loop, cfg=cfg, files=files)
        closest = smp_unet if cfg.MODEL.BACKBONE.ENCODER else monai_unet
        contenders = {
            "unet": partial(_product, cfg=cfg),
            "smp": partial(loop, network=smp_unet),
            "compiled": partial(loop, network=closest, compiled=True),
        }
        if closest is monai_unet:
            contenders["MONAI"] = partial(loop, network=monai_unet)
        if row == "small":
            contenders["step alone"] = partial(peer_training.step_alone, cfg=cfg)
            contenders["stock"] = partial(peer_training.stock, cfg=cfg, files=files)
        table.race(row, contenders, batch=cfg.SOLVER.IMS_PER_BATCH)


def _product(clock: Clock, cfg: CfgNode) -> None:
    trainer = UnetTrainer(cfg)
    trainer.register_hooks([CallbackHook(after_step=lambda _: clock.tick())])
    trainer.train()
