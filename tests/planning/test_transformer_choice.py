from pathlib import Path

import numpy as np
import pytest
import torch
from engine_helpers import write_blocks
from inference_helpers import save_trained
from PIL import Image

import unet
from unet.modeling.encoders.timm_encoder import TimmEncoder
from unet.modeling.encoders.transformer import Transformer
from unet.planning import planner, rules, timing, transformer
from unet_command import main

PIXELS = 32 * 40  # Of each of the 6 training and 3 validation images


@pytest.fixture
def online(offline, monkeypatch):
    """Small models stand for the published ones, and the transformer takes a second an image."""
    monkeypatch.setattr(rules, "ENCODER", "test_resnet")
    monkeypatch.setattr(transformer, "NAME", "test_vit")
    for module in (planner, transformer):
        monkeypatch.setattr(module, "can_download", lambda name: True)
    for part in (TimmEncoder, Transformer):
        monkeypatch.setattr(part, "load_published_weights", lambda self: None)
    monkeypatch.setattr(timing, "_transformer_seconds", lambda *args: 1 / PIXELS)
    write_blocks(Path("more"), counts=(("new", 5),), seed=1)


@pytest.fixture
def plan(online, launched):
    def run(*words, minutes=1):
        words = ["--minutes", minutes, "MODEL.DEVICE", "cpu", *words]
        assert main(["train", "--data", "data", *map(str, words)]) == 0
        return launched[-1][0]

    return run


def roles(cfg):
    return cfg.MODEL.BACKBONE.TRANSFORMER, cfg.MODEL.TEACHER.TRANSFORMER


def test_caching_takes_its_share_of_the_budget_from_the_steps(plan):
    cfg = plan()
    assert roles(cfg) == ("test_vit", "")
    cached = cfg.DATALOADER.CACHED_MEGAPIXELS * 1e6 / PIXELS
    assert cached == pytest.approx(15, abs=0.5) and 40 < cfg.SOLVER.MAX_ITER <= 45


@pytest.mark.parametrize(
    ("words", "minutes", "reason"),
    [
        ([], 0.1, "3 seconds on the validation images"),
        ([], 0.3, "too few views"),
        (["DATALOADER.CACHE_GB", 1e-4], 1, "too few views"),
        (["INPUT.AUG.CUTMIX", 0.5], 1, "no views can be cached"),
        (["MODEL.BACKBONE.TRANSFORMER", ""], 1, "test_resnet"),
    ],
)
def test_it_is_left_out_where_it_would_not_pay(plan, words, minutes, reason):
    cfg = plan(*words, minutes=minutes)
    assert roles(cfg) == ("", "") and not cfg.DATALOADER.CACHED_MEGAPIXELS
    assert cfg.MODEL.BACKBONE.ENCODER and reason in Path("output/plan.yaml").read_text()


@pytest.mark.parametrize(("mode", "expected"), [("RGB", "test_vit"), ("L", "")])
def test_two_classes_in_grey_go_without_it(online, launched, mode, expected):
    for path in write_blocks(Path("two"), classes=2).glob("images/*/*"):
        Image.open(path).convert(mode).convert("RGB").save(path)
    assert main(["train", "--data", "two", "--minutes", "1", "MODEL.DEVICE", "cpu"]) == 0
    assert roles(launched[-1][0]) == (expected, "")


def test_with_ample_time_it_runs_on_each_batch(plan):
    cfg = plan(minutes=1e5)
    assert roles(cfg) == ("test_vit", "") and not cfg.DATALOADER.CACHED_MEGAPIXELS


def test_overrides_may_set_the_keys_of_the_planned_transformer(plan):
    cfg = plan("SOLVER.TRANSFORMER_LR_FACTOR", 0.01, "MODEL.BACKBONE.TRANSFORMER_BLOCKS", 2)
    assert roles(cfg) == ("test_vit", "") and not cfg.DATALOADER.CACHED_MEGAPIXELS


def test_labels_alone_get_a_teacher_only_if_one_is_named(plan):
    assert roles(plan("--fast", "MODEL.TEACHER.TRANSFORMER", "test_vit")) == ("", "test_vit")
    assert roles(plan("--fast")) == ("", "")
    assert roles(plan("--unlabelled", "more/images")) == ("", "test_vit")


def test_a_thin_class_is_enlarged_where_there_is_time(plan):
    for path in Path("data/masks").rglob("*.png"):
        mask = np.array(Image.open(path))
        mask[:, 7] = 3
        Image.fromarray(mask).save(path)
    assert plan().INPUT.SCALE_FACTOR == 1.5
    assert plan(minutes=0.42).INPUT.SCALE_FACTOR == plan("--fast").INPUT.SCALE_FACTOR == 1
    assert plan("--unlabelled", "more/images", minutes=10).MODEL.TEACHER.ZOOM == 1.5


def test_a_plan_goes_on_without_what_cannot_be_downloaded(plan, monkeypatch, capsys):
    monkeypatch.setattr(transformer, "can_download", lambda name: False)
    assert roles(plan()) == ("", "")
    cfg = plan("--unlabelled", "more/images")
    assert roles(cfg) == ("", "") and not cfg.DATASETS.UNLABELLED
    assert "The unlabelled images are not used" in capsys.readouterr().out


def test_fine_tuning_keeps_a_transformer_or_its_absence(plan, capsys):
    opts = ["MODEL.BACKBONE.TRANSFORMER", "test_vit", "MODEL.BACKBONE.UNET_CHANNELS", [4] * 5]
    with_one, without = save_trained(Path("a.pth"), opts), save_trained(Path("b.pth"))
    cfg = plan("MODEL.WEIGHTS", with_one)
    assert roles(cfg) == ("test_vit", "") and cfg.MODEL.BACKBONE.UNET_CHANNELS == [4] * 5
    assert cfg.DATALOADER.CACHED_MEGAPIXELS and roles(plan("MODEL.WEIGHTS", without)) == ("", "")
    assert main(["train", "--data", "data", "--fast", "MODEL.WEIGHTS", "a.pth"]) == 1
    assert "--fast ships no transformer" in capsys.readouterr().err


def test_unlabelled_images_teach_a_fast_model_and_the_report_times_it(online):
    given = {"unlabelled": Path("more/images"), "opts": ["SOLVER.MAX_ITER", 2]}
    result = unet.train("data", 1, **given)
    saved = torch.load(result.model)
    assert saved["config"]["DATASETS"]["UNLABELLED"] == "more/images"
    assert not any("transformer" in name for name in saved["model"])
    assert "new4.png" in Path("output/split.yaml").read_text()
    assert "# Predicting a 40x32 image takes about" in Path("output/plan.yaml").read_text()
    assert " ms an image of 0.0013 megapixels" in Path("output/report.html").read_text()
    assert unet.train("data", 1, resume=True, **given) == result


def test_fast_does_not_go_with_a_config(offline, capsys):
    assert main(["train", "--config-file", "Demo", "--fast"]) == 1
    assert "MODEL.TEACHER.TRANSFORMER" in capsys.readouterr().err
