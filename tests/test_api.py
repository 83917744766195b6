from pathlib import Path

import numpy as np
import pytest
from engine_helpers import TINY, At, terminate, write_blocks

import unet
from unet.data import opening
from unet.errors import UserError

OPTS = [word for pair in TINY.items() for word in pair]


@pytest.fixture(autouse=True)
def in_runs_folder(runs, monkeypatch):
    monkeypatch.chdir(runs.root)


def test_it_trains_twice_in_a_row_as_the_command_does(runs, monkeypatch):
    opened, check = [], opening.check_data
    monkeypatch.setattr(opening, "check_data", lambda *a: opened.append(a) or check(*a))
    first, second = (unet.train(Path("data"), minutes=0.01, opts=OPTS) for _ in range(2))
    assert len(opened) == 2
    assert (first.model, second.model) == (
        Path("output/model_best.pth"),
        Path("output-2/model_best.pth"),
    )
    assert runs.command("--data", "data", "--minutes", 0.01, name="command") == 0
    assert first.miou == second.miou == runs.checkpoint("command", "model_best.pth")["score"]
    image = "data/images/val/val0.png"
    np.testing.assert_array_equal(
        unet.Predictor(first)(image), unet.Predictor(runs.final("command"))(image)
    )


def test_a_stopped_run_resumes_and_a_named_output_is_never_reused():
    class Stopping(unet.UnetTrainer):
        def build_hooks(self):
            return [*super().build_hooks(), At(3, terminate)]

    options = {"config_file": "UNet-DS8-Semantic", "opts": OPTS}
    with pytest.raises(KeyboardInterrupt, match="resume=True, output='run'"):
        unet.train("data", output="run", trainer=Stopping, **options)
    with pytest.raises(UserError, match="already holds a run"):
        unet.train("data", output="run", **options)
    assert unet.train("data", output="run", resume=True, **options).model.exists()
    assert "at step 3 of 8" in Path("run/log.txt").read_text()


def test_a_config_edited_after_setup_is_obeyed(runs):
    write_blocks(runs.root / "other", classes=4, seed=1)
    opts = [word for pair in TINY.items() if pair[0] != "SOLVER.MAX_ITER" for word in pair]
    job = unet.setup(unet.Options(data="data", minutes=0.001, opts=opts))
    job.cfg.DATASETS.TRAIN, job.cfg.SOLVER.MAX_ITER = ("other",), 12
    job.run()
    saved = runs.checkpoint("output")
    assert (len(saved["data"]["class_names"]), saved["steps"]) == (4, 12)


def test_a_missed_expected_result_is_not_taken_for_an_interruption():
    opts = [*OPTS, "TEST.EXPECTED_RESULTS", [["sem_seg", "mIoU", 200, 1]]]
    with pytest.raises((SystemExit, KeyboardInterrupt)) as stop:
        unet.train("data", config_file=Path("UNet-DS8-Semantic"), opts=opts, output="run")
    assert stop.type is SystemExit
    with pytest.raises(UserError, match="only trains"):
        unet.train("data", output="run", eval_only=True)
