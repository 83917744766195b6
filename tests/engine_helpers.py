import json
import os
import signal

import numpy as np
import pytest
import torch
from detectron2.engine import HookBase
from PIL import Image, ImageOps

import unet_command
from unet.config.files import load_config
from unet.engine.trainer import UnetTrainer

TINY = {
    "MODEL.DEVICE": "cpu",
    "MODEL.BACKBONE.UNET_CHANNELS": [8, 8],
    "INPUT.CROP.ENABLED": True,
    "INPUT.CROP.TYPE": "absolute",
    "INPUT.CROP.SIZE": (24, 24),
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.IMS_PER_BATCH": 4,
    "SOLVER.MAX_ITER": 8,
    "SOLVER.BASE_LR": 0.05,
    "SEED": 3,
}


def write_blocks(folder, classes=3, counts=(("train", 6), ("val", 3)), seed=0, brightness=1.0):
    """Noisy images of 8x8 blocks, whose colour gives their class."""
    rng = np.random.default_rng(seed)
    colors = np.array([[40, 40, 200], [200, 40, 40], [40, 200, 40], [200, 200, 40]]) * brightness
    for split, count in counts:
        for kind in ("images", "masks"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(count):
            mask = rng.integers(classes, size=(4, 5)).repeat(8, 0).repeat(8, 1).astype(np.uint8)
            image = (colors[mask] + rng.normal(0, 25, (*mask.shape, 3))).clip(0, 255)
            name = f"{split}/{split}{index}.png"
            Image.fromarray(image.astype(np.uint8)).save(folder / "images" / name)
            Image.fromarray(mask).save(folder / "masks" / name)
    return folder


class Runs:
    """Tiny runs on one data set. Settings are given as SOLVER__MAX_ITER=4."""

    def __init__(self, root):
        self.root, self.data = root, write_blocks(root / "data")

    def opts(self, name="out", **settings):
        values = {**TINY, "DATASETS.TRAIN": (str(self.data),), "OUTPUT_DIR": self.root / name}
        values |= {key.replace("__", "."): value for key, value in settings.items()}
        return [str(word) for pair in values.items() for word in pair]

    def cfg(self, name="out", **settings):
        return load_config(opts=self.opts(name, **settings))

    def trainer(self, name="out", resume=True, hooks=(), kind=UnetTrainer, **settings):
        trainer = kind(self.cfg(name, **settings))
        trainer.register_hooks(hooks)
        trainer.resume_or_load(resume)
        return trainer

    def train(self, name="out", **settings):
        trainer = self.trainer(name, **settings)
        trainer.train()
        return trainer

    def interrupt(self, steps, name="out", **settings):
        with pytest.raises(SystemExit):
            self.train(name, hooks=[At(steps, terminate)], **settings)

    def command(self, *flags, name="out", **settings):
        return unet_command.main(["train", *map(str, flags), *self.opts(name, **settings)])

    def final(self, name="out"):
        return self.root / name / "model_final.pth"

    def checkpoint(self, name="out", file="model_final.pth"):
        return torch.load(self.root / name / file, weights_only=True)

    def log(self, name="out"):
        return (self.root / name / "log.txt").read_text()

    def metrics(self, name="out"):
        lines = (self.root / name / "metrics.json").read_text().splitlines()
        return [json.loads(line) for line in lines]


class At(HookBase):
    """Calls `action(trainer)` just before the step that brings the count to `steps`."""

    def __init__(self, steps, action):
        self.steps, self.action = steps, action

    def before_step(self):
        if self.trainer.iter + 1 == self.steps:
            self.action(self.trainer)


def terminate(trainer):
    os.kill(os.getpid(), signal.SIGTERM)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_striped(folder, seeds):
    """One unsplit folder of distinct images, whose stripes are labelled 1 to 3 or void."""
    colors = np.array([[90, 90, 90], [40, 40, 200], [200, 40, 40], [40, 200, 40]])
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        rng = np.random.RandomState(seed)  # Its stream never changes.
        mask = rng.randint(4, size=(6, 4)).repeat(6, 0).repeat(12, 1).astype(np.uint8)
        image = (colors[mask] + rng.randint(-30, 30, (*mask.shape, 3))).astype(np.uint8)
        Image.fromarray(image).save(folder / f"images/{seed}.png")
        Image.fromarray(mask).save(folder / f"masks/{seed}.png")
    (folder / "dataset.yaml").write_text("classes: [blue, red, green]\nvoid: 0\n")
    return folder


def add_mirrored(folder, seeds):
    for seed in seeds:
        for kind in ("images", "masks"):
            mirrored = ImageOps.mirror(Image.open(folder / kind / f"{seed}.png"))
            mirrored.save(folder / kind / f"{seed}m.png")
