import re
from importlib.util import find_spec

import benchmark
import pytest
from benchmarks import checking, files, prediction, race, training
from benchmarks.cases import Images

TINY = Images(8, 48, 64)


def test_the_clock_leaves_out_the_set_up_and_the_warm_up(monkeypatch):
    readings = iter([100, 150, 151, 151.9, 154, 156, 158, 160])
    monkeypatch.setattr(race.time, "perf_counter", lambda: next(readings))
    timing = race._until_enough(lambda clock: clock.repeat(lambda: "labels"), seconds=6)
    assert timing.seconds == pytest.approx((158 - 151.9) / 3)
    assert (timing.first, timing.result) == (50, "labels")


def test_the_suites_print_a_time_for_each_contender(monkeypatch, capsys):
    opts = ["INPUT.CROP.SIZE", (32, 32), "SOLVER.IMS_PER_BATCH", 2, "DATALOADER.NUM_WORKERS", 0]
    monkeypatch.setattr(training, "ROWS", {"small": ("small", TINY, opts)})
    monkeypatch.setattr(prediction, "ROWS", {"frame": ("small", TINY)})
    for module, name in ((files, "ROWS"), (files, "REPORT_ROWS"), (checking, "ROWS")):
        monkeypatch.setattr(module, name, {"tiny": TINY})
    suites = ["training", "prediction", "files", "report", "check"]
    contenders = ["unet", "stock", "PyTorch", "bare decoding"]
    assert benchmark.main([*suites, "--seconds", "0.01", "--contenders", *contenders]) == 0
    rows = re.findall(r"^\| (?:small|frame|tiny) .*", capsys.readouterr().out, re.MULTILINE)
    assert [len(re.findall(r"\d \(", row)) for row in rows] == [2, 3, 2, 2, 2]
    assert float(re.findall(r"([\d.]+)%", rows[1])[0]) > 90
    assert ["×" in row for row in rows] == [True, True, True, True, False]


@pytest.mark.skipif(not find_spec("monai"), reason="an optional peer")
def test_the_monai_network_is_the_products():
    from benchmarks.peer_networks import monai_unet
    from detectron2.modeling import build_model

    from unet import load_config

    cfg = load_config("Base-UNet-DS16-Semantic")
    theirs, ours = monai_unet(cfg, 3), build_model(cfg)
    assert sorted(p.shape for p in theirs.parameters()) == sorted(
        p.shape for p in ours.parameters()
    )
