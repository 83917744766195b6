import dataclasses
import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import torch
from engine_helpers import write_blocks
from PIL import Image

import unet_command
from unet import UnetTrainer, load_config
from unet.data.opening import open_data
from unet.planning import length, planner, rules
from unet.planning.orientation import Symmetries
from unet.planning.plan import Choice, Plan
from unet.planning.statistics import DataStatistics, measure

FRAMES = DataStatistics(200, 2048, 1e9, True, "dent", 0.2, "dent", thickness=64)


def chosen(data, work):
    scale = rules.choose_scale(data, work)
    choices = [scale, *rules.choose_network(data, work, True, scale.value)]
    choices += rules.choose_recipe(data, work, scale.value)
    choices += rules.choose_mixing(data, work, scale.value)
    choices += next(rules.batch_choices(data, work, scale.value, processes=1))
    return {key.split(".")[-1]: value for key, value, _ in choices}


def test_thickness_is_that_of_the_drawn_lines(tmp_path):
    mask = np.zeros((200, 120), np.uint8)
    mask[:, 20:23], mask[:, 60:90] = 1, 2
    for kind, content in (("images", mask * 90), ("masks", mask)):
        (tmp_path / kind / "train").mkdir(parents=True)
        Image.fromarray(content).save(tmp_path / kind / "train/a.png")
    found = measure(open_data([f"{tmp_path}:all"]).train)
    assert (found.thickness, found.rarest_share, found.short_side) == (3, 3 / 120, 120)
    assert found.thinnest == found.rarest and not found.colour


@pytest.mark.parametrize(
    ("thickness", "side", "factor"),
    [
        (64, 2048, 0.25),
        (19, 2048, 0.3333),
        (14.5, 2048, 0.3333),
        (14, 2048, 0.4),
        (9, 2048, 0.6),
        (7, 2048, 0.7),
        (6.5, 2048, 0.75),
        (6, 2048, 1),
        (64, 512, 0.5),
        (64, 383, 0.7),
        (64, 340, 1),
    ],
)
def test_shrinking_leaves_5_pixels_of_the_thinnest_class_and_two_crops(thickness, side, factor):
    plan = chosen(dataclasses.replace(FRAMES, thickness=thickness, short_side=side), 3e8)
    assert (plan["SCALE_FACTOR"], plan["SIZE"]) == (factor, [128, 128])
    assert "MIN_SIZE_TRAIN" not in plan


def test_cracks_get_a_fine_stride():
    assert chosen(dataclasses.replace(FRAMES, thickness=1.5), 3e8)["IN_FEATURES"] == ["p1"]


def test_any_text_comes_back_from_a_plan_and_none_drives_the_terminal(tmp_path):
    text = 'a\x1b[2J\x00\x7f\x85\x9b\u2028\udcff\uffff\r\nSEED: 5 # "é😀\\x'
    plan = Plan(["title"], [Choice("DATASETS.TRAIN", [text], text)], end=0).as_yaml()
    assert all(line.isprintable() for line in plan.split("\n"))
    (tmp_path / "plan.yaml").write_text(plan)
    cfg = load_config(tmp_path / "plan.yaml")
    assert ((text,), -1) == (cfg.DATASETS.TRAIN, cfg.SEED)


def test_more_time_buys_context_depth_and_augmentation():
    short, long = chosen(FRAMES, 3e8), chosen(FRAMES, 1e11)
    assert short["SIZE"] < long["SIZE"]
    assert len(short["UNET_CHANNELS"]) < len(long["UNET_CHANNELS"])
    assert "CUTMIX" in long and "CUTMIX" not in short


def test_images_are_flipped_and_turned_as_their_symmetry_allows():
    assert not {"RANDOM_FLIP", "QUARTER_TURNS"} & set(chosen(FRAMES, 3e8))
    plan = chosen(dataclasses.replace(FRAMES, symmetries=Symmetries(True, True, True)), 3e8)
    assert (plan["RANDOM_FLIP"], plan["QUARTER_TURNS"]) == ("both", True)
    for upside_down, flip in ((False, "none"), (True, "vertical")):
        twins = dataclasses.replace(FRAMES, symmetries=Symmetries(False, upside_down))
        assert chosen(twins, 3e8)["RANDOM_FLIP"] == flip


def test_a_gain_does_not_drown_a_channel_that_lies_far_from_zero(tmp_path):
    for path in write_blocks(tmp_path).glob("images/*/*"):
        pixels = np.array(Image.open(path), np.float32) + np.float32([3000, 0, 0])
        tifffile.imwrite(path.with_suffix(".tif"), pixels, photometric="rgb")
        path.unlink()
    train = open_data([str(tmp_path)]).train
    plan = chosen(measure(train), 3e4)
    for key in ("ENABLE_RANDOM_BRIGHTNESS", "ENABLE_RANDOM_CONTRAST"):
        assert 1 < (plan[key][1] - 1) * train.info.mean[0] / train.info.std[0] < 1.6
        assert chosen(FRAMES, 3e8)[key] == [0.8, 1.2]


def test_rare_classes_are_sampled_more():
    rare = dataclasses.replace(FRAMES, rarest_share=0.001)
    assert chosen(FRAMES, 3e8)["RARE_CLASS_SHARE"] == 0 < chosen(rare, 3e8)["RARE_CLASS_SHARE"]


def test_an_offline_plan_says_so_fits_the_budget_and_trains(offline, capsys):
    assert unet_command.main(["plan", "data", "--output", "plan.yaml", "--minutes", "2"]) == 0
    assert "planning with no pretrained encoder" in capsys.readouterr().out
    cfg = load_config("plan.yaml")
    assert cfg.MODEL.BACKBONE.ENCODER == ""
    assert 60 < cfg.SOLVER.MAX_ITER <= 120
    assert unet_command.main(["train", "--config-file", "plan.yaml", "SOLVER.MAX_ITER", "2"]) == 0
    assert Path("output/model_best.pth").exists() and Path("output/report.html").exists()


def test_the_users_network_is_kept_also_for_fine_tuning(offline):
    words = ["train", "--data", "data", "SOLVER.MAX_ITER", "1"]
    assert unet_command.main([*words, "MODEL.BACKBONE.UNET_CHANNELS", "[4, 4]"]) == 0
    tune = ["MODEL.WEIGHTS", "output/model_final.pth", "OUTPUT_DIR", "tuned"]
    assert unet_command.main([*words, *tune]) == 0
    model = torch.load("tuned/model_final.pth")["config"]["MODEL"]
    assert model["BACKBONE"]["UNET_CHANNELS"] == [4, 4]
    assert model["SEM_SEG_HEAD"]["IN_FEATURES"] == ["p0"]


def test_minutes_change_only_the_length_of_a_users_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_blocks(tmp_path / "data")
    Path("mine.yaml").write_text("MODEL: {BACKBONE: {UNET_CHANNELS: [4]}}")
    words = ["train", "--config-file", "mine.yaml", "--data", "data", "--minutes", "0.001"]
    assert unet_command.main(words) == 0
    saved = torch.load("output/model_final.pth")
    assert (saved["steps"], saved["config"]["SOLVER"]["OPTIMIZER"]) == (20, "SGD")


@pytest.mark.parametrize(("pace", "steps"), [(0.5, 120), (2.0, 30)])
def test_a_run_at_another_pace_than_planned_still_ends_on_time(offline, monkeypatch, pace, steps):
    def read_clock(trainer):
        trainer.now, trainer.stop_signal = 1000 + pace * trainer.steps, 0
        return trainer.now

    for module in (planner, length):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: 1000))
    monkeypatch.setattr(UnetTrainer, "read_clock", read_clock)
    Path("mine.yaml").write_text("MODEL: {BACKBONE: {UNET_CHANNELS: [4]}}")
    words = ["train", "--config-file", "mine.yaml", "--data", "data:all", "--minutes", "1"]
    words += ["SOLVER.IMS_PER_BATCH", "2"]
    assert unet_command.main(words) == 0
    saved = torch.load("output/model_final.pth")
    assert saved["steps"] == saved["config"]["SOLVER"]["MAX_ITER"] == steps
    for name in ("plan", "config"):
        assert steps == load_config(f"output/{name}.yaml").SOLVER.MAX_ITER
    last = json.loads(Path("output/metrics.json").read_text().splitlines()[-1])
    assert last["lr"] == pytest.approx(0.01 * (1 + math.cos(math.pi * (steps - 1) / steps)) / 2)
    assert unet_command.main([*words, "--resume"]) == 0
    assert torch.load("output/model_final.pth")["steps"] == steps
