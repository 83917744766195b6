import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from engine_helpers import TINY, Runs, write_blocks
from PIL import Image

from unet import add_unet_config
from unet.checkpoint.trained import load_trained
from unet.config.files import load_config
from unet.planning.plan import Choice, Plan
from unet_command import main, parse_arguments

ROOT = Path(__file__).parents[2]
IN_USERS_HANDS = """
MODEL:
  META_ARCHITECTURE: "SemanticSegmentor"
  BACKBONE:
    NAME: "build_unet_backbone"
    FREEZE_AT: 0
    UNET_CHANNELS: {channels}
  SEM_SEG_HEAD:
    NAME: "UnetSemSegHead"
    NUM_CLASSES: 3
    IGNORE_VALUE: 255
DATASETS:
  TRAIN: ("MyDataset_Train",)
DATALOADER:
  NUM_WORKERS: 8
INPUT:
  {inputs}
  CROP:
    ENABLED: True
    TYPE: "absolute"
    SIZE: ({crop}, {crop})
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.01
  MAX_ITER: 90000
OUTPUT_DIR: "{output}"
"""
FIRST = IN_USERS_HANDS.format(
    channels=[16, 32, 48, 64, 70],
    inputs="""MIN_SIZE_TRAIN: (512, 768, 1024, 1280, 1536, 1792)
  MIN_SIZE_TRAIN_SAMPLING: "choice"
  MAX_SIZE_TRAIN: 4096""",
    crop=512,
    output="./",
)
SECOND = IN_USERS_HANDS.format(
    channels=[16, 32, 32, 64],
    inputs="ENABLE_RANDOM_BRIGHTNESS: (0.6, 1.4)\n  ENABLE_RANDOM_CONTRAST: (0.7, 1.3)",
    crop=384,
    output="./output/",
)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Runs(tmp_path)


def train(*words):
    return main(["train", *map(str, words)])


@pytest.mark.parametrize(
    ("text", "resolved"),
    [(FIRST, "config.resolved.yaml"), (SECOND, "output/config.yaml")],
    ids="12",
)
def test_the_configs_in_users_hands_run(runs, capsys, text, resolved):
    Path("config.yaml").write_text(text)
    short = ["--config-file", "config.yaml", "SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 1]
    assert train(*short) == 1
    assert "data/train.txt" in capsys.readouterr().err

    Path("data/dataset/imgs").mkdir(parents=True)
    for path in runs.data.glob("images/train/*"):
        Image.open(path).save(f"data/dataset/imgs/{path.stem}.jpg")
    shutil.copytree("data/masks/train", "data/dataset/segmentations")
    Path("data/train.txt").write_text("\n".join(os.listdir("data/dataset/imgs")))
    assert train(*short) == 0
    assert Path(load_config(resolved).MODEL.WEIGHTS).is_file()
    assert Path("config.yaml").read_text() == text
    cfg = get_cfg()
    add_unet_config(cfg)
    cfg.merge_from_file("config.yaml")
    cfg.MODEL.WEIGHTS = load_config(resolved).MODEL.WEIGHTS
    image = np.array(Image.open("data/images/val/val0.png"))
    pixels = torch.from_numpy(image).permute(2, 0, 1).float()
    [expected] = load_trained(cfg.MODEL.WEIGHTS).model([{"image": pixels}])
    torch.testing.assert_close(DefaultPredictor(cfg)(image[..., ::-1]), expected)
    assert train(*short, "--eval-only") == 1
    assert "nothing to score" in capsys.readouterr().err


def test_train_net_runs_quietly_from_a_bare_checkout(runs):
    paths = os.environ["PYTHONPATH"].split(os.pathsep)
    others = [path for path in paths if Path(path) != ROOT / "projects"]
    done = subprocess.run(
        [sys.executable, ROOT / "train_net.py", *runs.opts(SOLVER__MAX_ITER=20)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(others)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "copypaste: Task: sem_seg" in done.stdout
    assert len(done.stdout.splitlines()) < 30


def test_help_and_mistyped_commands_import_nothing_heavy():
    for words, status in [(["--help"], 0), (["trian"], 2), (["train", "--resum"], 2)]:
        command = [sys.executable, "-X", "importtime", "-m", "unet_command", *words]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status
        assert "usage: unet" in done.stdout + done.stderr
        assert not {"torch", "numpy"} & set(done.stderr.split())


def test_flags_may_follow_overrides():
    args = parse_arguments(["train", "SEED", "-1", "--resume", "A", "(1, 2)", "--data", "d"])
    assert (args.resume, args.data, args.opts) == (True, "d", ["SEED", "-1", "A", "(1, 2)"])


def test_a_run_resumes_and_is_scored_from_its_folder_alone(runs, capsys):
    runs.interrupt(3)
    assert runs.command() == 1
    assert "Add --resume" in capsys.readouterr().err
    assert train("OUTPUT_DIR", "out", "MODEL.DEVICE", "cpu", "--resume") == 0
    assert "at step 3 of 8" in runs.log()
    assert "changed settings" not in runs.log()
    capsys.readouterr()
    assert train("--eval-only", "OUTPUT_DIR", "out", "MODEL.DEVICE", "cpu") == 0
    assert f"copypaste: {runs.metrics()[-1]['sem_seg/mIoU']:.4f}," in capsys.readouterr().out


def test_a_runs_config_yaml_resumes_it_and_repeats_it(runs):
    runs.interrupt(3)
    assert train("--config-file", "out/config.yaml", "--resume") == 0
    assert train("--config-file", "out/config.yaml", "OUTPUT_DIR", "again") == 0
    assert "Starting a new run" in runs.log("again")
    assert runs.metrics("again")[-1]["sem_seg/mIoU"] == runs.metrics()[-1]["sem_seg/mIoU"]


def test_a_fine_tuning_job_may_always_pass_resume(runs):
    runs.train("first")
    Path("tune.yaml").write_text("MODEL: {WEIGHTS: first/model_final.pth}")
    assert runs.command("--config-file", "tune.yaml", "--resume", SOLVER__MAX_ITER=2) == 0
    assert "Loaded weights alone" in runs.log()
    assert runs.command("--config-file", "tune.yaml", "--resume", SOLVER__MAX_ITER=2) == 0
    assert "at step 2 of 2" in runs.log()


def test_eval_only_with_resume_scores_the_run_and_not_its_starting_weights(runs, capsys):
    runs.train("first", SOLVER__MAX_ITER=1)
    Path("tune.yaml").write_text("MODEL: {WEIGHTS: first/model_final.pth}")
    runs.train(MODEL__WEIGHTS="first/model_final.pth", resume=False, SOLVER__MAX_ITER=1)
    assert runs.command("--config-file", "tune.yaml", "--resume", "--eval-only") == 0
    assert f"Evaluating {runs.final()}" in capsys.readouterr().out


def test_a_shipped_config_takes_the_classes_of_other_data(runs, capsys):
    write_blocks(runs.root / "four", classes=4)
    shipped = ["--config-file", "UNet-DS8-Semantic", "SOLVER.MAX_ITER", 1]
    assert train(*shipped, "--data", "four", "MODEL.SEM_SEG_HEAD.NUM_CLASSES", 3) == 1
    assert train(*shipped, "--data", "four") == 0
    assert len(runs.checkpoint("output")["data"]["class_names"]) == 4
    assert train(*shipped, "--resume") == 1
    assert "give them again" in capsys.readouterr().err


def test_what_the_checkpoint_was_trained_on_is_not_scored_whatever_the_config_says(runs, capsys):
    runs.train(SOLVER__MAX_ITER=1)
    other = write_blocks(runs.root / "other", seed=1)
    assert runs.command("--eval-only", DATASETS__TRAIN=other, DATASETS__TEST="data:train") == 1
    assert "also trained on" in capsys.readouterr().err


def test_new_data_is_scored_with_or_without_the_training_data(runs, capsys):
    runs.train()
    write_blocks(runs.root / "new", counts=[("test", 2)], seed=1)
    words = ["--eval-only", "--data", "new", "MODEL.WEIGHTS", runs.final(), "OUTPUT_DIR", "scores"]
    assert train(*words) == 0
    assert "Evaluation results for new:test" in capsys.readouterr().out
    shutil.rmtree(runs.data)
    assert train(*words) == 0
    assert len(list(Path("scores").glob("evaluations/*/report.html"))) == 2


def test_a_plan_is_made_once_and_overrides_win(runs, monkeypatch):
    calls = []

    def plan_config(cfg, data, minutes, processes, opts, fast):
        calls.append((*cfg.DATASETS.TRAIN, minutes))
        values = TINY | {"SOLVER.MAX_ITER": 4 + len(calls)}
        return Plan([], [Choice(key, value, "") for key, value in values.items()], end=0)

    monkeypatch.setattr("unet.planning.plan_file.plan_config", plan_config)
    words = ["--data", "data", "--minutes", "2", "--resume", "OUTPUT_DIR", "out", "SEED", 9]
    assert train(*words) == 0
    assert (runs.checkpoint()["steps"], runs.checkpoint()["config"]["SEED"]) == (5, 9)
    assert train(*words) == 0
    assert train("--data", "data", "OUTPUT_DIR", "out") == 1
    assert calls == [("data:train", 2.0)]


def test_edited_configs_in_the_runs_folder_are_kept_and_obeyed(runs):
    runs.train("first", SOLVER__MAX_ITER=1)
    runs.train(SOLVER__MAX_ITER=1)
    text = Path("out/config.yaml").read_text()
    text = text.replace(f"WEIGHTS: {runs.final()}", f"WEIGHTS: {runs.final('first')}")
    for name in ("config.yaml", "config.resolved.yaml"):
        Path("out", name).write_text(text)
    for _ in range(2):
        assert train("OUTPUT_DIR", "out", "--resume") == 0
    written = {path.name: path.read_text() == text for path in Path("out").glob("*.yaml")}
    assert written == {
        "config.yaml": True,
        "config.resolved.yaml": True,
        "config.resolved-2.yaml": False,
        "split.yaml": False,
    }
    assert train("--config-file", "out/config.yaml", "OUTPUT_DIR", "tuned") == 0
    assert f"Loaded weights alone from {runs.final('first')}" in runs.log("tuned")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "nothing to train on"),
        (["--resume"], "nothing to train on"),
        (["--config-file", "missing.yaml"], "The shipped ones are"),
        (["--minutes", "1"], "name it with --data"),
        (["--eval-only"], "no model to evaluate"),
        (["DATASETS.TRAIN", "data", "OUTPUT_DIR", "/dev/null/out"], "/dev/null/out"),
        (["DATASETS.TRAIN", "data", "TEST.MODE", "tiles"], "TEST.MODE"),
        (["DATASETS.TRAIN", "data", "MODEL.WEIGHTS", "output/model_final.pth"], "no checkpoint"),
        (["DATASETS.TRAIN", "data", "SOLVER.RESTORE_OPTIMIZER", "True"], "needs a checkpoint"),
    ],
)
def test_mistakes_end_with_a_short_message(runs, capsys, words, message):
    assert train(*words) == 1
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) == 1
    assert not list(runs.root.rglob("*.pth"))


@pytest.mark.parametrize(("key", "default"), [("LOSS_TYPE", "hard_pixel_mining"), ("NORM", "GN")])
def test_a_stock_heads_key_is_refused_even_at_its_default(runs, capsys, key, default):
    Path("own.yaml").write_text(f"MODEL: {{SEM_SEG_HEAD: {{{key}: {default}}}}}")
    for words in (["--config-file", "own.yaml"], [f"MODEL.SEM_SEG_HEAD.{key}", default]):
        assert runs.command(*words) == 1
        assert f"{key} '{default}' does nothing" in capsys.readouterr().err


def test_a_users_report_and_sheet_are_kept(runs):
    Path("out").mkdir()
    for name in ("report.html", "sheet.png"):
        Path("out", name).write_text("mine")
    for _ in range(2):
        assert runs.command("--resume") == main(["check", "data", "--output", "out"]) == 0
    assert {Path("out", name).read_text() for name in ("report.html", "sheet.png")} == {"mine"}
    assert {path.name for path in Path("out").glob("*.unet*") if path.name[0] != "."} == {
        "report.unet.html",
        "sheet.unet.png",
    }
