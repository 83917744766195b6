import shutil

import numpy as np
import pytest
import torch
import yaml
from engine_helpers import write_blocks
from PIL import Image, ImageOps

from unet import Predictor
from unet.engine.cached_views import with_cached_views
from unet.engine.trainer import UnetTrainer
from unet.errors import UserError

TAUGHT = {
    "MODEL__TEACHER__TRANSFORMER": "test_vit",
    "MODEL__TEACHER__TRANSFORMER_BLOCKS": 1,
    "MODEL__BACKBONE__PRETRAINED": False,
    "MODEL__BACKBONE__UNET_CHANNELS": [8, 8, 32],
    "SOLVER__OPTIMIZER": "Muon",
    "SOLVER__BASE_LR": 0.01,
}
CACHED = TAUGHT | {"DATALOADER__CACHED_MEGAPIXELS": 0.03}


@pytest.fixture
def unlabelled(tmp_path):
    return write_blocks(tmp_path / "more", counts=(("new", 5),), seed=1) / "images/new"


def listed(runs):
    entries = yaml.safe_load((runs.root / "out/split.yaml").read_text())
    return {name.rpartition("/")[2] for entry in entries for name in entry.get("unlabelled", [])}


@pytest.mark.parametrize("settings", [TAUGHT, CACHED])
def test_it_resumes_exactly_and_ships_only_convolutions(runs, unlabelled, settings, device):
    settings = settings | {"MODEL__DEVICE": device.type, "DATASETS__UNLABELLED": unlabelled}
    settings |= {"SOLVER__MAX_ITER": 30, "SOLVER__DETERMINISTIC": True}
    assert runs.train("whole", **settings).results["sem_seg"]["mIoU"] > 85
    runs.interrupt(11, **settings)
    runs.train(**settings)
    whole, resumed = (runs.checkpoint(name)["model"] for name in ("whole", "out"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    assert not any("transformer" in name or "teacher" in name for name in whole)
    truth = np.array(Image.open(runs.data / "masks/val/val0.png"))
    assert (Predictor(runs.final())(runs.data / "images/val/val0.png") == truth).mean() > 0.9


def test_a_model_with_no_loss_of_its_own_learns_from_the_teacher(runs, device):
    trainer = runs.trainer(**CACHED, MODEL__DEVICE=device.type, SOLVER__MAX_ITER=60)
    trainer.model.sem_seg_head.loss_weight = 0.0
    assert trainer.train()["sem_seg"]["mIoU"] > 80
    assert trainer.step.path.cuda_graph == (device.type == "cuda")


@pytest.mark.parametrize("settings", [TAUGHT, CACHED])
def test_every_second_crop_is_unlabelled(runs, unlabelled, settings):
    trainer = runs.trainer(**settings, DATASETS__UNLABELLED=unlabelled)
    loader = with_cached_views(trainer.cfg, trainer.model, trainer.data_loader)
    for _, batch in zip(range(8), loader, strict=False):
        images, targets, *_ = loader.augment(batch)
        assert (targets[1::2] == 255).all() and (images[1::2].std((2, 3)) > 10).all()
        assert (
            targets[::2] == torch.tensor([1, 2, 0])[images[::2].argmax(1)]
        ).float().mean() > 0.99


def test_validation_images_and_their_copies_are_not_taught_on(runs, unlabelled):
    images = [Image.open(runs.data / f"images/val/val{index}.png") for index in range(3)]
    images[0].save(unlabelled / "renamed.png")
    images[0].save(unlabelled / "compressed.jpg", quality=80)
    ImageOps.mirror(images[1]).save(unlabelled / "mirrored.png")
    images[2].resize((80, 64)).rotate(90, expand=True).save(unlabelled / "larger.png")
    runs.train(**CACHED, DATASETS__UNLABELLED=unlabelled)
    assert listed(runs) == {f"new{index}.png" for index in range(5)}


def test_the_folder_may_be_the_datas_own(runs):
    runs.train(**CACHED, DATASETS__UNLABELLED=runs.data)
    assert listed(runs) == {f"train{index}.png" for index in range(6)}


def test_images_that_were_taught_on_are_not_scored_later(runs, unlabelled):
    runs.train(**CACHED, DATASETS__UNLABELLED=unlabelled)
    for kind in ("images", "masks"):
        shutil.copy(runs.root / f"more/{kind}/new/new0.png", runs.data / kind / "val")
    assert runs.command("--eval-only", **CACHED) == 0
    (log,) = (runs.root / "out/evaluations").glob("*/report.html")
    assert "new0.png" in log.read_text() and "was trained on" in log.read_text()


def test_a_taught_model_is_fine_tuned_with_or_without_a_teacher(runs):
    runs.train(**CACHED)
    alone = {"MODEL__BACKBONE__UNET_CHANNELS": [8, 8, 32]}
    for name, settings in (("alone", alone), ("taught", CACHED)):
        runs.train(name, resume=False, MODEL__WEIGHTS=runs.final(), **settings)
        assert "Not loaded" not in runs.log(name)


class OwnLosses(UnetTrainer):
    @staticmethod
    def compute_losses(model, images, targets):
        return UnetTrainer.compute_losses(model, images, targets)


class OwnLoader(UnetTrainer):
    @classmethod
    def build_train_loader(cls, cfg):
        return UnetTrainer.build_train_loader(cfg)


def test_what_cannot_be_taught_is_refused(runs, unlabelled):
    given = {"DATASETS__UNLABELLED": unlabelled}
    for settings, message in [
        (given, "DATASETS.UNLABELLED .* does nothing"),
        (TAUGHT | {"DATASETS__UNLABELLED": runs.root / "absent"}, "absent: is no folder"),
        (TAUGHT | {"DATASETS__UNLABELLED": runs.data / "images/val"}, "no image that can be"),
        (TAUGHT | {"MODEL__BACKBONE__TRANSFORMER": "test_vit"}, "with no MODEL.BACKBONE.TRANS"),
        (TAUGHT | {"kind": OwnLosses}, "your own `compute_losses`"),
        (TAUGHT | given | {"kind": OwnLoader}, "needs a TrainLoader"),
    ]:
        with pytest.raises(UserError, match=message):
            runs.train(**settings)
