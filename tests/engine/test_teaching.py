import shutil

import numpy as np
import pytest
import torch
import yaml
from engine_helpers import write_blocks
from PIL import Image, ImageOps

from unet import Predictor
from unet.engine.teaching import taught_loader
from unet.engine.trainer import UnetTrainer
from unet.errors import UserError
from unet_command import main

TAUGHT = {
    "MODEL__TEACHER__TRANSFORMER": "test_vit",
    "MODEL__TEACHER__MAX_ITER": 2,
    "MODEL__BACKBONE__TRANSFORMER_BLOCKS": 1,
    "DATALOADER__CACHED_MEGAPIXELS": 0.03,
    "MODEL__BACKBONE__PRETRAINED": False,
    "MODEL__BACKBONE__UNET_CHANNELS": [8, 8, 32],
    "SOLVER__OPTIMIZER": "Muon",
    "SOLVER__BASE_LR": 0.01,
}
WELL_TAUGHT = TAUGHT | {"MODEL__TEACHER__MAX_ITER": 25, "MODEL__TEACHER__CACHED_MEGAPIXELS": 0.02}


@pytest.fixture
def unlabelled(tmp_path):
    return write_blocks(tmp_path / "more", counts=(("new", 5),), seed=1) / "images/new"


def listed(runs):
    entries = yaml.safe_load((runs.root / "out/split.yaml").read_text())
    return {name.rpartition("/")[2] for entry in entries for name in entry.get("unlabelled", [])}


def test_it_resumes_exactly_and_ships_only_convolutions(runs, unlabelled, device):
    settings = WELL_TAUGHT | {"MODEL__DEVICE": device.type, "DATASETS__UNLABELLED": unlabelled}
    settings |= {"SOLVER__MAX_ITER": 30, "SOLVER__DETERMINISTIC": True}
    assert runs.train("whole", **settings).results["sem_seg"]["mIoU"] > 85
    runs.interrupt(11, **settings)
    places = ["OUTPUT_DIR", runs.root / "out", "DATALOADER.CACHE_DIR", runs.root / "other"]
    assert main(["train", "--resume", "MODEL.DEVICE", device.type, *map(str, places)]) == 0
    assert runs.log().count("Training the teacher") == 1 and "step 30/30" in runs.log()
    whole, resumed = (runs.checkpoint(name)["model"] for name in ("whole", "out"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    assert not any("transformer" in name or "teacher" in name for name in whole)
    truth = np.array(Image.open(runs.data / "masks/val/val0.png"))
    assert (Predictor(runs.final())(runs.data / "images/val/val0.png") == truth).mean() > 0.9


def test_a_model_with_no_loss_of_its_own_learns_from_the_teacher(runs, device):
    trainer = runs.trainer(**WELL_TAUGHT, MODEL__DEVICE=device.type, SOLVER__MAX_ITER=60)
    trainer.model.sem_seg_head.loss_weight = 0.0
    assert trainer.train()["sem_seg"]["mIoU"] > 80
    assert trainer.step.path.cuda_graph == (device.type == "cuda")


@pytest.mark.parametrize("zoom", [1.0, 1.5])
def test_unlabelled_views_get_the_teachers_labels_and_logits(runs, unlabelled, zoom):
    trainer = runs.trainer(
        **WELL_TAUGHT, DATASETS__UNLABELLED=unlabelled, MODEL__TEACHER__ZOOM=zoom
    )
    views = taught_loader(trainer, UnetTrainer).dataset
    files = [np.array(Image.open(path)) for path in unlabelled.iterdir()]
    known = {image.tobytes() for file in files for image in (file, file[:, ::-1])}
    found = [view for view in map(views.load, range(len(views))) if view[0].tobytes() in known]
    assert len(found) == 12 and len(views) == 25  # As the roots of 5 and 6 images
    for image, mask, logits in found:
        truth = np.array([1, 2, 0])[image.argmax(2)]
        assert (mask == truth).mean() > 0.9 and (logits.argmax(2) == truth[2::4, 2::4]).mean() > 0.9


def test_a_teacher_of_other_labels_is_not_taken_up(runs):
    runs.train(**TAUGHT)
    path = runs.data / "masks/train/train0.png"
    Image.fromarray((np.array(Image.open(path)) + 1) % 3).save(path)
    runs.train(**TAUGHT, SOLVER__MAX_ITER=9)
    assert len(list((runs.root / "out").glob("teacher-*/model_final.pth"))) == 2


def test_validation_images_and_their_copies_are_not_taught_on(runs, unlabelled):
    images = [Image.open(runs.data / f"images/val/val{index}.png") for index in range(3)]
    images[0].save(unlabelled / "renamed.png")
    images[0].save(unlabelled / "compressed.jpg", quality=80)
    ImageOps.mirror(images[1]).save(unlabelled / "mirrored.png")
    images[2].resize((80, 64)).rotate(90, expand=True).save(unlabelled / "larger.png")
    blobs = np.random.default_rng(0).integers(256, size=(3, 4), dtype=np.uint8)
    smooth = Image.fromarray(blobs).resize((40, 32)).convert("RGB")
    smooth.save(runs.data / "images/val/val3.png")
    shutil.copy(runs.data / "masks/val/val0.png", runs.data / "masks/val/val3.png")
    smooth.point(lambda x: 255 * (x / 255) ** 4).save(unlabelled / "darker.png")
    shutil.copy(runs.root / "more/masks/new/new0.png", unlabelled / "new0_mask.png")
    runs.train(**TAUGHT, DATASETS__UNLABELLED=unlabelled)
    assert listed(runs) == {f"new{index}.png" for index in range(5)}


def test_a_validation_images_group_is_not_taught_on_in_any_subfolder(runs, unlabelled):
    (runs.data / "dataset.yaml").write_text("groups: '^images/(train|val)'")
    (unlabelled / "old/images/val").mkdir(parents=True)
    (unlabelled / "new0.png").rename(unlabelled / "old/images/val/new0.png")
    runs.train(**TAUGHT, DATASETS__UNLABELLED=unlabelled)
    assert listed(runs) == {f"new{index}.png" for index in range(1, 5)}


def test_the_folder_may_be_the_datas_own(runs):
    runs.train(**TAUGHT, DATASETS__UNLABELLED=runs.data)
    assert listed(runs) == {f"train{index}.png" for index in range(6)}


def test_images_that_were_taught_on_are_not_scored_later(runs, unlabelled):
    runs.train(**TAUGHT, DATASETS__UNLABELLED=unlabelled)
    for kind in ("images", "masks"):
        shutil.copy(runs.root / f"more/{kind}/new/new0.png", runs.data / kind / "val")
    assert runs.command("--eval-only", **TAUGHT) == 0
    (log,) = (runs.root / "out/evaluations").glob("*/report.html")
    assert "new0.png" in log.read_text() and "was trained on" in log.read_text()


def test_a_taught_model_is_fine_tuned_with_or_without_a_teacher(runs):
    runs.train(**TAUGHT)
    alone = {"MODEL__BACKBONE__UNET_CHANNELS": [8, 8, 32]}
    for name, settings in (("alone", alone), ("taught", TAUGHT)):
        runs.train(name, resume=False, MODEL__WEIGHTS=runs.final(), **settings)
        assert "Not loaded" not in runs.log(name)


class OwnLosses(UnetTrainer):
    @staticmethod
    def compute_losses(model, images, targets):
        return UnetTrainer.compute_losses(model, images, targets)


def test_what_cannot_be_taught_is_refused(runs, unlabelled):
    given = {"DATASETS__UNLABELLED": unlabelled}
    for settings, message in [
        (given, "DATASETS.UNLABELLED .* does nothing"),
        (TAUGHT | {"DATASETS__UNLABELLED": runs.root / "absent"}, "absent: is no folder"),
        (TAUGHT | {"DATASETS__UNLABELLED": runs.data / "images/val"}, "no image that can be"),
        (TAUGHT | {"MODEL__BACKBONE__TRANSFORMER": "test_vit"}, "with no MODEL.BACKBONE.TRANS"),
        (TAUGHT | {"kind": OwnLosses}, "its losses are your own"),
        (TAUGHT | {"INPUT__AUG__CUTMIX": 0.5}, "CUTMIX"),
        (TAUGHT | {"MODEL__TEACHER__MAX_ITER": 0}, "needs MODEL.TEACHER.MAX_ITER"),
        (TAUGHT | {"DATALOADER__CACHE_GB": 0.0001}, "do not fit"),
    ]:
        with pytest.raises(UserError, match=message):
            runs.train(**settings)
