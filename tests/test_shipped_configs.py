"""Every shipped YAML config builds, trains, saves and predicts."""

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from engine_helpers import write_blocks

from unet import Predictor, UnetTrainer, load_config
from unet.shipped import shipped_folder

CONFIGS = shipped_folder("configs")


@pytest.mark.parametrize(
    "name", sorted(str(p.relative_to(CONFIGS)) for p in CONFIGS.rglob("*.yaml"))
)
def test_trains_saves_and_predicts(name, tmp_path, device):
    settings = {
        "DATASETS.TRAIN": str(write_blocks(tmp_path / "data")),
        "DATASETS.TEST": (),
        "MODEL.DEVICE": str(device),
        "MODEL.BACKBONE.PRETRAINED": False,
        "INPUT.MIN_SIZE_TRAIN": (0,),
        "INPUT.CROP.SIZE": (32, 32),
        "SOLVER.IMS_PER_BATCH": 2,
        "SOLVER.MAX_ITER": 2,
        "SEED": 0,
        "OUTPUT_DIR": str(tmp_path / "out"),
    }
    trainer = UnetTrainer(load_config(name, [word for pair in settings.items() for word in pair]))
    before = {key: value.detach().cpu().clone() for key, value in trainer.model.named_parameters()}
    assert 0 <= trainer.train()["sem_seg"]["mIoU"] <= 100
    final = tmp_path / "out/model_final.pth"
    saved = torch.load(final)["model"]
    assert np.mean([not torch.equal(saved[key], value) for key, value in before.items()]) > 0.7

    image = np.random.default_rng(0).integers(256, size=(45, 67, 3), dtype=np.uint8)
    stock = DefaultPredictor(load_config(tmp_path / "out/config.yaml"))(image[..., ::-1])["sem_seg"]
    if trainer.cfg.MODEL.SEM_SEG_HEAD.NAME != "UnetSemSegHead":
        stock = stock.softmax(0)  # Stock heads give logits.
    ours = Predictor(final, device=device).probabilities(image)
    assert np.abs(ours - stock.cpu().numpy()).mean() < 0.01
