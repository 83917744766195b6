import numpy as np
import pytest
import torch
from engine_helpers import write_blocks
from PIL import Image

from unet.engine.cached_views import with_cached_tokens
from unet.engine.trainer import UnetTrainer
from unet.loading.view_loader import ViewLoader
from unet.modeling.encoders.transformer import Transformer

VIT = {
    "MODEL__BACKBONE__TRANSFORMER": "test_vit",
    "MODEL__BACKBONE__TRANSFORMER_BLOCKS": 2,
    "MODEL__BACKBONE__PRETRAINED": False,
    "MODEL__BACKBONE__UNET_CHANNELS": [8, 8, 32],
    "SOLVER__OPTIMIZER": "Muon",
    "SOLVER__BASE_LR": 0.01,
}
CACHED = VIT | {"DATALOADER__CACHED_MEGAPIXELS": 0.02}


def loader_of(runs, name="out", **settings):
    trainer = runs.trainer(name, **CACHED | settings)
    return with_cached_tokens(trainer.cfg, trainer.model, trainer.data_loader)


@pytest.fixture
def block_means(monkeypatch):
    """Tokens that show where they belong: the mean of each one's standardized pixels."""

    def forward(self, x):
        return torch.nn.functional.avg_pool2d(x, self.stride).repeat(1, 43, 1, 1)[:, : self.width]

    monkeypatch.setattr(Transformer, "forward", forward)


@pytest.mark.parametrize("crop", [(24, 24), (16, 28)])
def test_tokens_and_labels_stay_on_their_pixels_through_flips_and_turns(runs, block_means, crop):
    turns = {"INPUT__RANDOM_FLIP": "both", "INPUT__AUG__QUARTER_TURNS": True}
    loader = loader_of(runs, INPUT__CROP__SIZE=crop, SOLVER__EAGER=True, **turns)
    info = loader.dataset.info
    mean, std = (torch.tensor(x).view(3, 1, 1) for x in (info.mean, info.std))
    for _, batch in zip(range(10), loader, strict=False):
        images, targets, tokens = loader.augment(batch)
        assert images.shape[2:] == crop
        expected = torch.nn.functional.avg_pool2d((images - mean) / std, 4)
        torch.testing.assert_close(tokens[:, :3], expected, atol=0.01, rtol=0)
        brightest = torch.tensor([1, 2, 0])[images.argmax(1)]
        assert (brightest == targets).float().mean() > 0.99


def test_the_transformer_runs_once_for_each_view_and_not_again_in_the_next_run(runs, monkeypatch):
    calls, forward = [], Transformer.forward
    monkeypatch.setattr(
        Transformer, "forward", lambda self, x: calls.append(x.shape) or forward(self, x)
    )
    runs.train(**CACHED, SOLVER__MAX_ITER=30)
    assert len(calls) == 16 + 3  # 0.02 megapixels of 32x40 images, and the validation images
    runs.train("again", **CACHED)
    assert len(calls) == 16 + 3 + 3


def test_changed_labels_are_not_read_from_the_cache(runs):
    before = loader_of(runs).dataset.load(0)[1].copy()
    for path in (runs.data / "masks/train").iterdir():
        Image.fromarray((np.array(Image.open(path)) + 1) % 3).save(path)
    assert not np.array_equal(loader_of(runs, "again").dataset.load(0)[1], before)


def test_few_views_still_hold_a_class_of_one_image(runs, tmp_path):
    runs.data = write_blocks(tmp_path / "many", classes=2, counts=(("train", 60), ("val", 2)))
    path = runs.data / "masks/train/train17.png"
    mask = np.array(Image.open(path))
    mask[:8, :8] = 2
    Image.fromarray(mask).save(path)
    settings = {"INPUT__CROP__RARE_CLASS_SHARE": 0.0, "DATALOADER__CACHED_MEGAPIXELS": 0.0001}
    assert loader_of(runs, **settings).dataset.class_pixels[2] == 64


@pytest.mark.parametrize("settings", [CACHED, VIT, VIT | {"SOLVER__TRANSFORMER_LR_FACTOR": 0.1}])
def test_it_learns_and_resumes_exactly(runs, settings, device):
    exact = {"MODEL__DEVICE": device.type, "SOLVER__MAX_ITER": 30}
    exact["SOLVER__DETERMINISTIC"] = "SOLVER__TRANSFORMER_LR_FACTOR" not in settings
    assert runs.train("whole", **settings, **exact).results["sem_seg"]["mIoU"] > 85
    if device.type == "cpu" or exact["SOLVER__DETERMINISTIC"]:
        runs.interrupt(11, **settings, **exact, DATALOADER__CACHE_DIR=runs.root / "one")
        runs.train(**settings, **exact, DATALOADER__CACHE_DIR=runs.root / "other")
        whole, resumed = (runs.checkpoint(name)["model"] for name in ("whole", "out"))
        torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [CACHED, VIT, VIT | {"SOLVER__TRANSFORMER_LR_FACTOR": 0.1}])
def test_it_learns_inside_the_cuda_graph(runs, settings):
    trainer = runs.train(**settings, MODEL__DEVICE="cuda", SOLVER__MAX_ITER=40)
    assert trainer.step.path.cuda_graph and trainer.results["sem_seg"]["mIoU"] > 85


class Mirroring(UnetTrainer):
    @staticmethod
    def compute_losses(model, images, targets):
        return UnetTrainer.compute_losses(model, images.flip(3), targets.flip(2))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"kind": Mirroring}, "its losses are your own"),
        ({"INPUT__AUG__CUTMIX": 0.5}, "CUTMIX"),
        ({"INPUT__CROP__SIZE": (22, 24)}, "multiples of 4"),
        ({"SOLVER__TRANSFORMER_LR_FACTOR": 0.1}, "no frozen transformer"),
        ({"DATALOADER__CACHE_GB": 0.0002}, "do not fit"),
    ],
)
def test_it_runs_in_the_step_where_cached_tokens_would_be_wrong(runs, settings, reason):
    runs.train(**CACHED, **settings, DATALOADER__CACHE_DIR=runs.root / "cache")
    assert reason in runs.log() and "runs in each step" in runs.log()
    assert isinstance(loader_of(runs, "plain"), ViewLoader)
