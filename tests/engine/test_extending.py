import json
import re
from pathlib import Path

import pytest
import torch
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.data import transforms as T
from detectron2.evaluation import DatasetEvaluator
from engine_helpers import At, write_blocks
from fault_run import differences
from modeling_helpers import as_dicts, make_batch, make_model
from PIL import Image

from unet.engine.step.losses import BatchLosses
from unet.engine.step.path import StepPath
from unet.engine.step.step import TrainStep
from unet.engine.trainer import UnetTrainer
from unet.errors import UserError
from unet.loading.mapper import UnetDatasetMapper

PAGE = Path(__file__).parents[2] / "docs/extending.md"
CROPS = [T.RandomCrop("absolute", (16, 16)), T.RandomFlip()]


def with_stock_loader(mapper_class):
    class Trainer(UnetTrainer):
        @classmethod
        def build_train_loader(cls, cfg):
            mapper = mapper_class(cfg, is_train=True, augmentations=CROPS)
            return build_detection_train_loader(cfg, mapper=mapper)

    return Trainer


def test_the_documented_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_blocks(tmp_path / "my-data")
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
    short = {
        '"SOLVER.MAX_ITER", 2000': '"SOLVER.MAX_ITER", 6, "INPUT.CROP.SIZE", (32, 32), '
        '"DATALOADER.NUM_WORKERS", 1',
        '"train.max_iter=2000"': '"train.max_iter=6", '
        '"dataloader.train.mapper.recipe.crop_size=[32,32]"',
    }
    for documented, quick in short.items():
        assert documented in code
        code = code.replace(documented, quick)
    names = {}
    exec(code, names)
    assert names["labels"].shape == (32, 40)
    for run in ("api", "plain", "smooth", "rotating", "stock", "catalog", "lazy"):
        rows = Path("output", run, "metrics.json").read_text().splitlines()
        assert json.loads(rows[-2])["total_loss"] < json.loads(rows[0])["total_loss"], run
    saved = torch.load("output/catalog/model_final.pth")
    assert saved["data"]["class_names"] == ["background", "scratch", "dent"]


def test_stock_augmentations_are_used_and_resume_exactly(runs):
    class Cropping(UnetTrainer):
        @classmethod
        def get_train_aug(cls, cfg):
            return CROPS

    loader = runs.train("unbroken", kind=Cropping).data_loader
    assert loader.augment(next(iter(loader)))[1].shape == (4, 16, 16)
    runs.interrupt(3, kind=Cropping)
    runs.train(kind=Cropping)
    assert not differences(runs.final("unbroken"), runs.final())


def test_a_resumed_stock_loader_does_not_replay_the_first_batch(runs):
    kind, seen = with_stock_loader(DatasetMapper), []

    def look(trainer):
        seen.append(torch.stack([sample["image"] for sample in next(trainer._batches)]))

    runs.interrupt(3, kind=kind)
    runs.train(kind=kind, hooks=[At(4, look)])
    for name in "ab":
        runs.train(name, kind=kind, hooks=[At(1, look)])
    resumed, first, first_again = seen
    assert torch.equal(first, first_again)
    assert not torch.equal(first, resumed)


def test_the_stock_mapper_is_refused_for_masks_it_would_misread(runs):
    for path in runs.data.glob("masks/*/*.png"):
        Image.open(path).point(lambda value: 255 * (value > 0)).save(path)
    with pytest.raises(UserError, match="would misread"):
        runs.train(kind=with_stock_loader(DatasetMapper))
    assert runs.train(kind=with_stock_loader(UnetDatasetMapper)).steps == 8


def test_a_users_own_evaluator_and_schedule_are_used(runs):
    class Counting(DatasetEvaluator):
        def reset(self):
            self.images = 0

        def process(self, inputs, outputs):
            self.images += len(outputs)

        def evaluate(self):
            return {"mine": {"images": self.images}}

    class Mine(UnetTrainer):
        @classmethod
        def build_evaluator(cls, cfg, dataset_name):
            return Counting()

        @classmethod
        def build_lr_scheduler(cls, cfg, optimizer):
            return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    runs.interrupt(3, kind=Mine)
    assert runs.train(kind=Mine).results == {"mine": {"images": 3}}
    assert runs.metrics()[-2]["lr"] == pytest.approx(0.05 * 0.5**7)


@pytest.mark.parametrize("fold", [False, True])
def test_own_losses_see_the_plain_networks_features(fold):
    def losses(model, images, targets):
        return {"loss": model.backbone(images)["p0"].square().mean()}, None

    model, (images, targets) = make_model(), make_batch()
    expected = losses(model, images, targets)[0]["loss"].item()
    path = StepPath(padded_widths=True, folding=fold)
    optimizer = torch.optim.SGD(model.parameters())
    step = TrainStep(model, optimizer, iterations=1, losses=losses, path=path)
    step((images, targets), 0)
    assert step.read()["loss"] == pytest.approx(expected, rel=1e-4)


def test_own_losses_apply_to_an_own_architecture_with_a_stock_loader():
    model = make_model()
    model.__class__ = type("Own", (type(model),), {"forward": lambda self, dicts: {"loss": 0}})
    own = BatchLosses(model, torch.float32, lambda *_: ({"mine": 1}, None))
    assert own(as_dicts(*make_batch()))[0] == {"mine": 1}
