import csv
import functools

import cv2
import numpy as np
import torch
from detectron2.modeling import build_model

from unet.checkpoint.files import write_checkpoint
from unet.config.values import apply_overrides, default_config
from unet.io.images import ImageSpec
from unet.metadata.info import DataInfo

NAMES = ["background", "scratch", "stain"]
COLORS = [(0, 0, 0), (255, 0, 0), (0, 64, 255)]
TIMM = ["MODEL.BACKBONE.ENCODER", "resnet18.a1_in1k", "MODEL.BACKBONE.UNET_CHANNELS", [4] * 4]
TIMM += ["MODEL.SEM_SEG_HEAD.IN_FEATURES", ["p2"], "MODEL.SEM_SEG_HEAD.AUX_FEATURES", ["p3"]]


def make_info(channels=3, dtype="uint8", bgr=False, names=NAMES):
    white = {"uint8": 255.0, "uint16": 4095.0, "float32": 1.0}[dtype]
    colors = (COLORS * len(names))[: len(names)]
    mean = [white * (0.4 + 0.05 * channel) for channel in range(channels)]
    spec = ImageSpec(channels, dtype, bgr)
    return DataInfo(spec, names, colors, 65535, mean, [white / 5] * channels, white)


def make_image(height, width, channels=3, dtype="uint8", seed=0):
    """Blobs and grain."""
    rng = np.random.default_rng(seed)
    blobs = rng.random((height // 8 + 1, width // 8 + 1, channels)).repeat(8, 0).repeat(8, 1)
    image = 0.8 * blobs[:height, :width] + 0.2 * rng.random((height, width, channels))
    return (image * make_info(channels, dtype).max_value).astype(dtype)


@functools.cache
def _defaults():
    return default_config()


def make_trained(opts=(), info=None, device="cpu"):
    """A config, a seeded model in fp32 that predicts several classes, and its DataInfo."""
    info = info or make_info()
    cfg = _defaults().clone()
    cfg.MODEL.BACKBONE.UNET_CHANNELS, cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES = [4, 6], info.num_classes
    cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD = info.mean, info.std
    cfg.MODEL.DEVICE, cfg.SOLVER.EAGER = "cpu", True
    apply_overrides(cfg, list(opts))
    torch.manual_seed(0)
    model = build_model(cfg)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.data.fill_(1)  # timm starts each residual branch switched off.
    images = [make_image(64, 64, info.image.channels, info.image.dtype, seed) for seed in (1, 2)]
    batch = torch.from_numpy(np.stack(images).astype(np.float32)).permute(0, 3, 1, 2)
    with torch.no_grad():
        model.backbone((batch - model.pixel_mean) / model.pixel_std)  # Sets the norms' statistics.
        if hasattr(model.sem_seg_head, "predictor"):
            weight = model.sem_seg_head.predictor.weight.normal_()
            weight -= weight.mean(1, keepdim=True)
    return cfg, model.eval().to(device), info


def save_trained(path, opts=(), info=None):
    cfg, model, info = make_trained(opts, info)
    write_checkpoint(path, {"model": model.state_dict(), "config": cfg, "data": info.to_dict()})
    return path


def stock_probabilities(model, image):
    """K,H,W from Detectron2's own forward pass on the whole H,W,C image."""
    pixels = torch.from_numpy(np.array(image, np.float32)).permute(2, 0, 1)
    with torch.no_grad():
        return model([{"image": pixels}])[0]["sem_seg"].cpu()


def count_regions(labels, class_id):
    return cv2.connectedComponents((labels == class_id).astype(np.uint8), connectivity=8)[0] - 1


def read_table(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
