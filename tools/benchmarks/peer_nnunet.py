"""nnU-Net's own 2D plan, trainer and predictor, with its schedule fitted to the clock.

It is built for 250,000 steps on a GPU, so a budget of minutes shows how it starts, and not what it
reaches. Only its training counts toward the budget.
"""

import json
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from unet.data.dataset import Data
from unet.data.opening import open_data
from unet.evaluation.metrics import overall_scores
from unet.hardware import core_count
from unet.modeling.confusion import confusion_matrix

from .race import DEVICE

_NAME = "Dataset001_Benchmark"


def train_and_score(name: str, minutes: float) -> tuple[float, int]:
    """mIoU and steps. It fills the working folder, and sets the process's environment."""
    for folder in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{folder}"] = os.path.abspath(folder)
    os.environ.update(nnUNet_wandb_enabled="0", nnUNet_n_proc_DA=str(core_count() - 1))
    multiprocessing.set_start_method("fork", force=True)  # Or each of its pools imports PyTorch.
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.run.run_training import get_trainer_from_args

    data = open_data([name])
    _write_raw(data, Path("raw", _NAME))
    planning.extract_fingerprints([1], num_processes=core_count())
    planning.plan_experiments([1])
    planning.preprocess([1], configurations=["2d"], num_processes=[core_count()])
    trainer = get_trainer_from_args(_NAME, "2d", "all", device=DEVICE)
    trainer.on_train_start()
    trainer.network.train()
    began, steps = time.monotonic(), 0
    while (done := (time.monotonic() - began) / 60 / minutes) < 1:
        trainer.lr_scheduler.step(done * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1

    trainer.set_deep_supervision_enabled(False)
    predictor = nnUNetPredictor(use_mirroring=False, device=DEVICE, allow_tqdm=False)
    plans = trainer.plans_manager, trainer.configuration_manager
    weights = [trainer.network.state_dict()]
    predictor.manual_initialization(
        trainer.network, *plans, weights, trainer.dataset_json, "", None
    )
    matrices, info = [], data.info
    for image, mask in map(data.test[0].load, range(len(data.test[0]))):
        volume = image.transpose(2, 0, 1)[:, None].astype(np.float32)
        labels = predictor.predict_single_npy_array(volume, {"spacing": (999, 1, 1)})[0]
        pair = torch.tensor(labels), torch.tensor(mask)
        matrices.append(confusion_matrix(*pair, info.num_classes, info.ignore_value))
    return overall_scores(torch.stack(matrices).sum(0).numpy())["mIoU"], steps


def _write_raw(data: Data, folder: Path) -> None:
    """A file for each channel of each training image, and void as the label after the classes."""
    assert data.train
    classes, channels = data.info.num_classes, range(data.info.image.channels)
    for kind in ("imagesTr", "labelsTr"):
        (folder / kind).mkdir(parents=True)
    for index in range(len(data.train)):
        image, mask = data.train.load(index)
        Image.fromarray(np.minimum(mask, classes)).save(folder / f"labelsTr/{index}.tif")
        for channel in channels:
            Image.fromarray(image[..., channel]).save(folder / f"imagesTr/{index}_{channel:04}.tif")
    labels = {"background": 0, **{f"class {k}": k for k in range(1, classes)}, "ignore": classes}
    description = {
        "channel_names": dict.fromkeys(map(str, channels), "zscore"),
        "labels": labels,
        "numTraining": len(data.train),
        "file_ending": ".tif",
        "overwrite_image_reader_writer": "NaturalImage2DIO",
    }
    (folder / "dataset.json").write_text(json.dumps(description))
