import logging
import math

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import SemSegEvaluator, inference_on_dataset, print_csv_format
from evaluation_helpers import RedChannelSegmenter, random_pairs, write_pairs
from PIL import Image
from sklearn import metrics

from unet.data.opening import open_data
from unet.errors import UserError
from unet.evaluation.evaluator import UnetEvaluator
from unet.evaluation.loop import evaluate_dataset

NAMES = ["background", "scratch", "stain"]


@pytest.fixture
def warnings(caplog, monkeypatch):
    logger = logging.getLogger("unet.evaluation")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    return caplog


def reference(pairs, names, ignore=255):
    truth, prediction = (np.concatenate([p[i].ravel() for p in pairs.values()]) for i in (0, 1))
    truth, prediction = truth[truth != ignore], prediction[truth != ignore]
    scores = {
        "mIoU": metrics.jaccard_score(truth, prediction, average="macro"),
        "fwIoU": metrics.jaccard_score(truth, prediction, average="weighted"),
        "mACC": metrics.balanced_accuracy_score(truth, prediction),
        "pACC": metrics.accuracy_score(truth, prediction),
        "mDice": metrics.f1_score(truth, prediction, average="macro"),
    }
    for metric, function in [
        ("IoU", metrics.jaccard_score),
        ("Dice", metrics.f1_score),
        ("Precision", metrics.precision_score),
        ("Recall", metrics.recall_score),
        ("ACC", metrics.recall_score),
    ]:
        values = function(truth, prediction, average=None)
        scores |= {f"{metric}-{name}": value for name, value in zip(names, values, strict=True)}
    return {key: 100 * value for key, value in scores.items()}


@pytest.mark.parametrize("classes", [2, 3, 17, 150])
def test_every_score_equals_scikit_learns(tmp_path, classes, device):
    pairs, names = random_pairs(6, classes), [f"class {k}" for k in range(classes)]
    dataset = write_pairs(tmp_path, pairs, names)
    scores = evaluate_dataset(RedChannelSegmenter(dataset, device), dataset)["sem_seg"]
    assert scores == pytest.approx(reference(pairs, names))
    assert {type(value) for value in scores.values()} == {float}


@pytest.mark.parametrize("form", ["scores", "labels"])
def test_it_works_in_detectron2s_own_loop_and_starts_afresh(tmp_path, form, caplog, monkeypatch):
    pairs = random_pairs(4, 3)
    dataset = write_pairs(tmp_path / "data", pairs, NAMES)
    segmenter = RedChannelSegmenter(dataset)

    def model(inputs):
        images = [dataset.load_record(record)[0] for record in inputs]
        if form == "labels":
            return [segmenter.labels(image) for image in images]
        return [{"sem_seg": segmenter.probabilities(image)} for image in images]

    evaluator = UnetEvaluator(dataset.name, distributed=False, output_dir=str(tmp_path / "out"))
    assert isinstance(evaluator, SemSegEvaluator)
    inference_on_dataset(model, [[dataset.records[0]]], evaluator)
    results = inference_on_dataset(model, [dataset.records[:3], dataset.records[3:]], evaluator)
    assert results["sem_seg"] == pytest.approx(reference(pairs, NAMES))
    saved = torch.load(tmp_path / "out/sem_seg_evaluation.pth", weights_only=True)
    assert saved == results["sem_seg"]

    monkeypatch.setattr(logging.getLogger("detectron2.evaluation"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "detectron2.evaluation"):
        print_csv_format(results)
    assert "copypaste: mIoU,fwIoU,mACC,pACC,mDice" in caplog.messages


def test_a_stray_class_counts_as_zero_and_an_absent_one_not_at_all(tmp_path, warnings):
    truth = np.repeat([[0], [1]], 50, axis=1)
    prediction = truth.copy()
    prediction[0, :5] = 2
    dataset = write_pairs(tmp_path, {"a": (truth, prediction)}, [*NAMES, "dent"])
    scores = evaluate_dataset(RedChannelSegmenter(dataset), dataset)["sem_seg"]
    assert scores["mIoU"] == pytest.approx((90 + 100 + 0) / 3)
    assert scores["mACC"] == pytest.approx((90 + 100) / 2)
    assert scores["IoU-stain"] == scores["Precision-stain"] == 0
    assert math.isnan(scores["Recall-stain"]) and math.isnan(scores["IoU-dent"])
    assert "absent from the truth, so counted with IoU 0: stain (5 px)." in warnings.text


def test_predicting_nothing_does_not_score_well(tmp_path, warnings):
    truth = np.eye(20, dtype=int)
    dataset = write_pairs(tmp_path, {"a": (truth, 0 * truth)}, NAMES[:2])
    assert evaluate_dataset(RedChannelSegmenter(dataset), dataset)["sem_seg"]["mIoU"] == 95 / 2
    assert "never predicted: scratch." in warnings.text


def test_scoring_only_ignored_pixels_is_an_error(tmp_path):
    ignored = {"a": (np.full((8, 8), 255), 0)}
    with pytest.raises(UserError, match="nothing to"):
        write_pairs(tmp_path / "all", ignored, NAMES)
    dataset = write_pairs(tmp_path / "some", {**ignored, "b": (np.eye(8), 0)}, NAMES)
    evaluator = UnetEvaluator(dataset.name)
    evaluator.process(dataset.records[:1], [torch.zeros(3, 8, 8)])
    with pytest.raises(UserError, match="nothing to score"):
        evaluator.evaluate()


def test_a_catalog_name_needs_no_opening_and_may_have_over_256_classes(tmp_path, device):
    rng, names = np.random.default_rng(0), [f"c{k}" for k in range(300)]
    truth = rng.permutation(np.arange(3600) % 300).reshape(60, 60)
    prediction = np.where(rng.random(truth.shape) < 0.3, truth[::-1], truth)
    truth[0] = 1000
    Image.fromarray(truth.astype(np.uint16)).save(tmp_path / "mask.png")
    Image.new("RGB", (60, 60)).save(tmp_path / "a.png")
    record = {"file_name": f"{tmp_path}/a.png", "sem_seg_file_name": f"{tmp_path}/mask.png"}
    DatasetCatalog.register(name := f"many_classes_{device}", lambda: [record])
    MetadataCatalog.get(name).set(stuff_classes=names, ignore_label=1000)
    evaluator = UnetEvaluator(name)
    evaluator.process([record], [torch.tensor(prediction, device=device)])
    expected = reference({"a": (truth, prediction)}, names, ignore=1000)
    assert evaluator.evaluate()["sem_seg"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        (torch.zeros(4, 8, 8), "has 3 classes"),
        (torch.full((8, 8), 3), "labels below 3"),
        (torch.full((8, 8), -1), "labels below 3"),
        (torch.zeros(8, 8), "torch.float32"),
        (torch.eye(8).log().mul(0).expand(3, 8, 8), "NaN or infinite"),
        (torch.zeros(3, 4, 16), r"is \(4, 16\) and its mask is \(8, 8\)"),
    ],
)
def test_a_prediction_that_does_not_fit_is_refused_by_name(tmp_path, prediction, message):
    dataset = write_pairs(tmp_path, {"part": (np.eye(8), 0)}, NAMES)
    with pytest.raises(UserError, match=f"part.png: .*{message}"):
        UnetEvaluator(dataset.name).process(dataset.records, [{"sem_seg": prediction}])


def test_a_registered_image_that_is_also_trained_on_is_not_scored(tmp_path):
    pairs = random_pairs(4, 3)
    records = write_pairs(tmp_path, pairs, NAMES).records
    for name, part in [("leaking_train", records[:2]), ("leaking_test", records[1:])]:
        DatasetCatalog.register(name, part.copy)
        MetadataCatalog.get(name).set(stuff_classes=NAMES, ignore_label=255)
    open_data(["leaking_train"], ["leaking_test"])
    evaluator = UnetEvaluator("leaking_test")
    evaluator.process(records[1:], [torch.tensor(pairs[key][1]) for key in ("01", "02", "03")])
    expected = reference({key: pairs[key] for key in ("02", "03")}, NAMES)
    assert evaluator.evaluate()["sem_seg"] == pytest.approx(expected)
