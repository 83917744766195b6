"""Runs that could end well with a wrong model, score or report."""

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from engine_helpers import At, write_blocks, write_striped
from PIL import Image

from unet import Predictor, UnetDatasetMapper, UnetTrainer, load_config
from unet.checkpoint.trained import load_trained
from unet.data.opening import open_data
from unet.errors import UserError
from unet.evaluation.loop import evaluate_dataset
from unet.inference import Segmenter
from unet.loading.loader import TrainLoader


class OwnLoader(UnetTrainer):
    @classmethod
    def build_train_loader(cls, cfg):
        return TrainLoader(UnetDatasetMapper(cfg, True), total_batch_size=4)


@pytest.mark.parametrize("kind", [UnetTrainer, OwnLoader])
def test_two_trainers_each_have_their_own_data(runs, kind):
    alone = runs.train("alone", kind=kind).results
    first = kind(runs.cfg("first"))
    second = kind(runs.cfg("second", INPUT__FORMAT="BGR"))
    np.testing.assert_equal(first.train(), alone)
    assert first.data_loader.dataset is first.data.train
    assert second.data_loader.dataset is second.data.train


def test_the_report_is_on_the_best_model(runs):
    def spoil(trainer):
        trainer.model.sem_seg_head.predictor.bias.data[0] += 1000

    last = runs.train(hooks=[At(20, spoil)], SOLVER__MAX_ITER=20, TEST__EVAL_PERIOD=19).results
    best = runs.checkpoint(file="model_best.pth")["score"]
    page = (runs.root / "out/report.html").read_text()
    assert best > last["sem_seg"]["mIoU"] + 10 and f"<b>{best:.1f}</b>mIoU" in page
    assert "model_best.pth, after 19 steps. It was picked as the best on this split" in page


def test_an_overridden_test_still_leaves_a_report(runs):
    class Own(UnetTrainer):
        @classmethod
        def test(cls, cfg, model):
            return super().test(cfg, model) | {"own": {"value": 1.0}}

    assert runs.train(kind=Own).results["own"] == {"value": 1.0}
    assert (runs.root / "out/report.html").exists()


def test_resuming_on_more_images_keeps_the_sides_and_scores_the_best_anew(runs):
    runs.data = write_striped(runs.root / "grown", range(10))
    before = runs.train()
    best = torch.load(before.folder.best) | {"score": 101.0}
    torch.save(best, before.folder.best)
    write_striped(runs.data, range(10, 40))
    after = runs.train(SOLVER__MAX_ITER=30)
    for old, new in ((before.data.train, after.data.train), (*before.data.test, *after.data.test)):
        assert {r["image_id"] for r in old.records} < {r["image_id"] for r in new.records}
    assert torch.load(after.folder.best)["steps"] == 30


def test_a_stock_backbone_gets_the_measured_normalisation(runs):
    def config(name):
        small = ["MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64]
        unset = ["MODEL.PIXEL_MEAN", [0, 0, 0], "MODEL.PIXEL_STD", [1, 1, 1]]
        opts = [*runs.opts(name, SOLVER__MAX_ITER=2), *small, *unset]
        return load_config("parts/ResNet-FPN-UnetHead", opts)

    trainer = UnetTrainer(config("out"))
    results = trainer.train()
    pixels = np.stack([Image.open(path) for path in runs.data.glob("images/train/*")])
    saved = load_config(runs.root / "out/config.yaml").MODEL
    for found in (trainer.model.pixel_mean.flatten(), saved.PIXEL_MEAN):
        np.testing.assert_allclose(found, pixels.mean((0, 1, 2)), 1e-5)
    np.testing.assert_allclose(saved.PIXEL_STD, pixels.std((0, 1, 2)), 1e-5)
    np.testing.assert_equal(UnetTrainer.evaluate(config("out")), results)
    resumed = UnetTrainer(config("out"))
    resumed.resume_or_load()
    assert torch.equal(resumed.model.pixel_std, trainer.model.pixel_std)


def test_a_test_loader_that_would_be_ignored_is_refused(runs):
    class Own(UnetTrainer):
        @classmethod
        def build_test_loader(cls, cfg, dataset_name):
            return []

    with pytest.raises(UserError, match="Own.build_test_loader would never be called"):
        Own(runs.cfg())


@pytest.mark.parametrize("classes", [256, 300])
def test_hundreds_of_classes_are_scored_and_reported(runs, classes):
    for path in runs.data.glob("masks/*/*"):
        ids = np.arange(32 * 40).reshape(32, 40) % classes
        Image.fromarray(np.roll(ids, int(path.stem[-1]), 0).astype(np.uint16)).save(path)
    (runs.data / "dataset.yaml").write_text(f"classes: {[f'c{i}' for i in range(classes)]}")
    assert f"IoU-c{classes - 1}" in runs.train(SOLVER__MAX_ITER=1).results["sem_seg"]
    assert f"{classes} classes" in (runs.root / "out/report.html").read_text()


def test_weights_in_pytorchs_old_format_and_behind_a_url_load(runs, monkeypatch):
    weights = runs.train().model.state_dict()
    torch.save(weights, runs.root / "old.pth", _use_new_zipfile_serialization=False)
    files = {"detectron2://zoo/old.pth": str(runs.root / "old.pth")}
    monkeypatch.setattr("unet.checkpoint.files.PathManager.get_local_path", files.__getitem__)
    tuned = runs.trainer("tuned", resume=False, MODEL__WEIGHTS="detectron2://zoo/old.pth")
    torch.testing.assert_close(tuned.model.state_dict(), weights)


def test_a_run_does_not_resume_on_other_data(runs):
    runs.train()
    runs.data = write_blocks(runs.root / "other", seed=1)
    with pytest.raises(UserError, match="trained on none of the images"):
        runs.train()


@pytest.mark.parametrize("factor", [0.5, 0.3333, 0.6667])
def test_the_stock_predictor_obeys_the_scale_factor(runs, factor):
    runs.train(INPUT__SCALE_FACTOR=factor, SOLVER__EAGER=True)
    image = np.array(Image.open(runs.data / "images/val/val0.png"))[:31, :38]
    stock = DefaultPredictor(load_config(runs.root / "out/config.yaml"))(image[..., ::-1])[
        "sem_seg"
    ]
    own, native = (
        Predictor(runs.final(), opts).probabilities(image)
        for opts in ([], ["INPUT.SCALE_FACTOR", 1])
    )
    assert abs(stock.numpy() - own).mean() < 0.2 * abs(native - own).mean()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"INPUT__SCALE_FACTOR": 0.5, "INPUT__MIN_SIZE_TRAIN": 20}, "both resize"),
        ({"INPUT__SCALE_FACTOR": 0}, "must be from"),
        ({"MODEL__SEM_SEG_HEAD__CONVS_DIM": 5}, "does nothing"),
    ],
)
def test_settings_that_cannot_be_obeyed_are_refused(runs, settings, message):
    with pytest.raises(UserError, match=message):
        runs.trainer(**settings)


@pytest.mark.parametrize("with_model", [True, False])
def test_scoring_from_python_counts_no_training_image(runs, with_model):
    results = runs.train().results
    model, info, cfg = load_trained(runs.final())
    everything = open_data([], [f"{runs.data}:all"], saved=info if with_model else None).test[0]
    scores = evaluate_dataset(Segmenter.from_config(cfg, model, info), everything)
    np.testing.assert_equal(scores, results)
