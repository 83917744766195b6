import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from unet import add_unet_config


def make_model(channels=(6, 10, 14), device="cpu", in_channels=3, backbone=None, head=None):
    """A seeded three-class model whose norms are far from their neutral first state."""
    cfg = get_cfg()
    add_unet_config(cfg)
    cfg.MODEL.DEVICE = str(device)
    cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD = [120.0] * in_channels, [60.0] * in_channels
    cfg.MODEL.BACKBONE.update({"UNET_CHANNELS": list(channels), **(backbone or {})})
    cfg.MODEL.SEM_SEG_HEAD.update({"NUM_CLASSES": 3, **(head or {})})
    torch.manual_seed(0)
    model = build_model(cfg)
    for name, tensor in model.state_dict().items():
        if (".norm." in name or ".bn" in name) and tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor) * 0.4 - 0.2)
    return model


def make_batch(height=32, width=48, count=2, channels=3, device="cpu", seed=0):
    """Raw images N,C,H,W and targets N,H,W that follow the first channel, a tenth ignored."""
    generator = torch.Generator().manual_seed(seed)
    images = torch.rand(count, channels, height, width, generator=generator) * 255
    targets = (images[:, 0] // 86).long()
    targets[torch.rand(targets.shape, generator=generator) < 0.1] = 255
    return images.contiguous(memory_format=torch.channels_last).to(device), targets.to(device)


def as_dicts(images, targets):
    return [{"image": i, "sem_seg": t} for i, t in zip(images, targets, strict=True)]


def relative_error(value, reference):
    return ((value.double() - reference.double()).norm() / reference.double().norm()).item()


VARIANTS = {
    "plain": {},
    "small": {"channels": (16, 32, 32, 64)},
    "one level": {"channels": (5,)},
    "grey": {"in_channels": 1},
    "five bands": {"in_channels": 5},
    "residual bilinear": {"backbone": {"RESIDUAL": True, "UPSAMPLE": "bilinear"}},
    "group norm": {"channels": (16, 18), "backbone": {"NORM": "GN", "ACTIVATION": "Sigmoid"}},
    "no norm": {"backbone": {"NORM": "", "ACTIVATION": "SiLU"}},
    "sync norm": {"backbone": {"NORM": "SyncBN"}},
    "frozen": {"backbone": {"FREEZE_AT": 2}},
    "3x3 head": {"head": {"KERNEL_SIZE": 3, "AUX_FEATURES": ["p1", "p2"], "DICE_WEIGHT": 1.0}},
    "coarse head": {"head": {"IN_FEATURES": ["p1"], "FOCAL_WEIGHT": 1.0}},
    "encoder": {"backbone": {"ENCODER": "resnet10t", "PRETRAINED": False}},
}
