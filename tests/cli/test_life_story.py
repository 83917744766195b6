"""One model's life, through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import yaml
from engine_helpers import TINY, add_mirrored, write_striped
from PIL import Image

from unet_command import main


def train(output, data, *more):
    settings = {**TINY, "SOLVER.MAX_ITER": 40, "INPUT.SCALE_FACTOR": 0.5, "OUTPUT_DIR": output}
    words = [str(word) for pair in settings.items() for word in pair]
    assert main(["train", *words, "DATASETS.TRAIN", data, *more]) == 0
    trained, scored = yaml.safe_load(Path(output, "split.yaml").read_text())
    return seeds(trained["train"]), seeds(scored["scored"])


def seeds(files):
    return {Path(file).stem.removeprefix("week1_").removesuffix("m") for file in files}


def read(path):
    return np.array(Image.open(path))


def test_train_grow_fine_tune_predict_correct_and_train_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained, scored = train("first", str(write_striped(Path("data"), range(15))))

    data = Path("data").rename("moved")
    add_mirrored(data, range(5))
    for path in list(data.glob("*/*.png")):
        path.rename(path.with_name(f"week1_{path.name}"))
    write_striped(data, range(15, 30))
    now_trained, now_scored = train("second", "moved", "MODEL.WEIGHTS", "first/model_best.pth")
    assert trained < now_trained and scored < now_scored and not now_trained & now_scored

    new = write_striped(Path("new"), [40])
    Image.open(new / "images/40.png").crop((12, 6, 48, 24)).save(new / "images/crop.png")
    predict = ["predict", "second/model_best.pth", "new/images", "--output", "predicted"]
    assert main(predict) == 0
    truth, crop = read(new / "masks/40.png"), read("predicted/masks/crop.png")
    for found, right in ((read("predicted/masks/40.png"), truth), (crop, truth[6:24, 12:])):
        assert (found == right)[right > 0].mean() > 0.9

    mask = Image.open("predicted/masks/40.png")
    mask.putdata(np.where(truth == 0, 0, mask).ravel().tolist())
    mask.save("predicted/masks/40.png")
    corrected = read("predicted/masks/40.png")
    main(predict)
    np.testing.assert_array_equal(read("predicted/masks/40.png"), corrected)

    shutil.copy("predicted/masks/40.png", data / "masks")
    shutil.copy(new / "images/40.png", data / "images")
    last_trained, last_scored = train("third", "moved", "MODEL.WEIGHTS", "second/model_final.pth")
    assert now_trained <= last_trained and now_scored <= last_scored
    assert "40" in last_trained | last_scored

    shutil.rmtree(data)
    write_striped(Path("archive"), range(30))
    assert main(["train", "--eval-only", "--data", "archive", "OUTPUT_DIR", "third"]) == 0
    (report,) = Path("third/evaluations").glob("*/report.html")
    assert f"{len(now_scored)} scored images" in report.read_text()
    assert f"knows them: {len(now_trained)} images" in report.read_text()
    assert json.loads(report.with_name("results.json").read_text())["sem_seg"]["mIoU"] > 85
