import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from inference_helpers import save_trained
from PIL import Image

from unet import load_config
from unet.data.opening import prepare_data
from unet.planning import memory, planner, timing
from unet_command import main

MIB = 2**20


@pytest.fixture
def plan(launched):
    """Plans for images of 1,600 pixels, half of one class, and gives the config to train with."""
    for index in range(2):
        mask = np.zeros((1600, 1600), np.uint8)
        mask[: 700 + 200 * index] = 1
        for kind, content in (("images", mask * 90), ("masks", mask)):
            Path("big", kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(content).save(f"big/{kind}/{index}.png")

    def run(*words):
        assert main(["train", "--data", "big:all", *map(str, words)]) == 0
        return launched[-1][0]

    return run


def scale(cfg):
    return cfg.INPUT.SCALE_FACTOR, cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.LETTERBOX


@pytest.mark.parametrize(
    ("opts", "expected", "crop"),
    [
        ([], (0.25, (0,), ()), 128),
        (["INPUT.MIN_SIZE_TRAIN", 0], (1, (0,), ()), 128),
        (["INPUT.MIN_SIZE_TRAIN", 96], (1, (96,), ()), 96),
        (["INPUT.LETTERBOX", (128, 256)], (1, (0,), (128, 256)), 128),
        (["INPUT.SCALE_FACTOR", 0.05], (0.05, (0,), ()), 96),
        (["INPUT.CROP.ENABLED", True, "INPUT.CROP.SIZE", (80, 80)], (0.25, (0,), ()), 80),
    ],
)
def test_the_users_scale_stands_and_the_crop_suits_it(plan, opts, expected, crop):
    cfg = plan(*opts)
    assert (scale(cfg), cfg.INPUT.CROP.SIZE) == (expected, [crop, crop])
    assert "MIN_SIZE" not in Path("output/plan.yaml").read_text()


@pytest.mark.parametrize(
    "opts", [[], ["INPUT.SCALE_FACTOR", 0.5], ["INPUT.MIN_SIZE_TRAIN", 300]], ids=str
)
def test_fine_tuning_keeps_the_checkpoints_scale_and_its_url(plan, monkeypatch, opts):
    url, saved = "detectron2://folder/model.pth", load_config(opts=opts)
    file = str(save_trained(Path("saved.pth"), opts))
    monkeypatch.setattr("unet.checkpoint.files.PathManager.get_local_path", {url: file}.get)
    cfg = plan("MODEL.WEIGHTS", url)
    assert (scale(cfg), cfg.MODEL.WEIGHTS) == (scale(saved), url)


@pytest.mark.parametrize(
    ("words", "torchrun", "batch"),
    [
        (["--num-gpus", 4], False, 8),
        (["--num-gpus", 2, "--num-machines", 5, "--dist-url", "tcp://localhost:1"], False, 10),
        ([], True, 6),
    ],
)
def test_the_batch_divides_among_the_processes(plan, monkeypatch, words, torchrun, batch):
    if torchrun:
        ranks = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 6, "LOCAL_WORLD_SIZE": 3}
        for name, value in ranks.items():
            monkeypatch.setenv(name, str(value))
    assert batch == plan(*words, "MODEL.DEVICE", "cpu").SOLVER.IMS_PER_BATCH


def test_less_memory_takes_context_first_and_then_the_batch(plan, monkeypatch):
    monkeypatch.setattr(planner, "fitting_pixels", memory.fitting_pixels)
    found = []
    for free in (4000, 600, 300, 1):
        monkeypatch.setattr(memory, "available_memory", lambda free=free: free * MIB)
        cfg = plan("--minutes", 120, "MODEL.DEVICE", "cpu")
        found.append((cfg.INPUT.CROP.SIZE[0], cfg.SOLVER.IMS_PER_BATCH))
    assert found[0] == (192, 8) and found[-1] == (64, 2)
    assert found[1][0] < 192 and found[1][1] == 8
    assert found[2][0] == 128 and 2 <= found[2][1] < 8


@pytest.mark.parametrize("words", [[], ["--config-file", "UNet-DS8-Semantic", "--minutes", "1"]])
def test_the_device_is_set_before_anything_is_built(offline, monkeypatch, words):
    def stop(device):
        raise SystemExit(device)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", stop)
    with pytest.raises(SystemExit, match="cuda:1"):
        main(["train", "--data", "data", *words, "MODEL.DEVICE", "cuda:1"])


def test_the_timed_model_sees_scaled_pixels_and_is_freed(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(40_000, 65_000, (32, 32), np.uint16)
    for kind, content in (("images", pixels), ("masks", (pixels > 50_000).astype(np.uint8))):
        (tmp_path / kind).mkdir()
        Image.fromarray(content).save(tmp_path / kind / "a.png")
    opts = ["DATASETS.TRAIN", f"{tmp_path}:all", "MODEL.BACKBONE.UNET_CHANNELS", [4]]
    cfg = load_config(opts=[*opts, "SOLVER.IMS_PER_BATCH", 2, "MODEL.DEVICE", "cpu"])
    steps, means, build_step = [], [], timing.build_step

    def watch(cfg, model, *others):
        step = build_step(cfg, model, *others)
        steps.append(weakref.ref(step))
        means.append(model.backbone.standardize.mean.item())
        return step

    monkeypatch.setattr(timing, "build_step", watch)
    gc.disable()
    try:
        timing.step_seconds(cfg, prepare_data(cfg), window=0)
        assert [step() for step in steps] == [None]
    finally:
        gc.enable()
    assert means == [pytest.approx(pixels.mean(), rel=0.02)]
