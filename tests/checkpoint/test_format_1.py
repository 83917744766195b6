"""What the first release wrote still opens, and means the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from engine_helpers import add_mirrored, write_striped
from PIL import Image
from sklearn.metrics import jaccard_score

from unet import Predictor, load_config
from unet.checkpoint.files import read_checkpoint
from unet.data.opening import open_data
from unet.engine.run.lineage import history_of
from unet_command import main

RELEASED = Path(__file__).parent / "format_1"
WEIGHTS = "output/model_0000019.pth"
EXPECTED = dict(np.load(RELEASED / "expected.npz"))
HELD_OUT = {Path(name).name for name in EXPECTED["held_out"]}


@pytest.fixture(autouse=True)
def released_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_mirrored(write_striped(tmp_path / "data", range(14)), range(6))
    shutil.copytree(RELEASED, "output")


def sides(output):
    train, val = yaml.safe_load(Path(output, "split.yaml").read_text())
    files = train["train"], val["scored"]
    return [{Path(file).name for file in side} for side in files]


def test_it_predicts_and_exports_the_same_labels():
    assert main(["predict", WEIGHTS, "data/images", "--output", "predicted"]) == 0
    assert main(["export", WEIGHTS, "--output", "model.onnx"]) == 0
    predictor, session = Predictor(WEIGHTS), onnxruntime.InferenceSession("model.onnx")
    for index, labels in enumerate(EXPECTED["labels"]):
        image = np.asarray(Image.open(f"data/images/{index}.png"))
        written = np.asarray(Image.open(f"predicted/masks/{index}.png"))
        for found in (predictor(image), written, session.run(None, {"image": image[None]})[0][0]):
            assert (found == labels).mean() > 0.998


@pytest.mark.parametrize("has_moved", [False, True])
def test_it_scores_its_own_split_less_the_mirrored_copies_of_training_images(has_moved):
    names = HELD_OUT - {"5.png"}  # It was trained on 5m.png.
    truth = np.stack([Image.open(f"data/masks/{name}") for name in names])
    labels = np.stack([Predictor(WEIGHTS)(f"data/images/{name}") for name in names]) + 1
    score = 100 * jaccard_score(truth[truth > 0], labels[truth > 0], average="macro")
    data = []
    if has_moved:  # Then nothing says that it was, and the score is the release's own.
        data, score = ["--data", f"{Path('data').rename('moved')}:val"], float(EXPECTED["score"])
    assert main(["train", "--eval-only", *data, "OUTPUT_DIR", "output"]) == 0
    (results,) = Path("output/evaluations").glob("*/results.json")
    assert json.loads(results.read_text())["sem_seg"]["mIoU"] == pytest.approx(score, abs=0.1)


@pytest.mark.parametrize("config", [[], ["--config-file", "output/config.yaml"]])
def test_it_resumes_on_its_own_split_and_becomes_format_2(config):
    assert main(["train", "--resume", *config, "OUTPUT_DIR", "output"]) == 0
    assert sides("output")[1] == HELD_OUT - {"5.png"}
    final = torch.load("output/model_final.pth")
    assert (final["format_version"], final["steps"]) == (2, 40)
    assert final["data"]["label_values"] == [1, 2, 3]


def test_fine_tuning_never_scores_what_it_was_trained_on():
    shutil.copytree("data", "more")
    write_striped(Path("more"), range(14, 30))
    settings = ["MODEL.BACKBONE.UNET_CHANNELS", "[4, 4]", "SOLVER.MAX_ITER", "2"]
    start = ["MODEL.WEIGHTS", WEIGHTS, "OUTPUT_DIR", "tuned", "DATASETS.TRAIN", "more"]
    assert main(["train", *settings, *start]) == 0
    trained_before = {path.name for path in Path("data/images").iterdir()} - HELD_OUT
    assert trained_before <= sides("tuned")[0]


def test_its_plan_loads():
    cfg = load_config("output/plan.yaml")
    assert (cfg.SOLVER.OPTIMIZER, cfg.INPUT.SCALE_FACTOR) == ("AdamW", 1)


def test_its_data_is_found_from_another_working_folder(tmp_path, monkeypatch):
    saved = torch.load(WEIGHTS)
    saved["data"]["trained_on"] = [str(tmp_path / "data")]
    torch.save(saved, WEIGHTS)
    monkeypatch.chdir(write_striped(tmp_path / "other/data", range(50, 60)).parent)
    history = history_of(read_checkpoint(tmp_path / WEIGHTS), load_config())
    assert len(history.trained) == 12  # Of 14 distinct images
    assert not history.knows(open_data(["data:all"]).train.fingerprints).any()
