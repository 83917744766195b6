import math

import cv2
import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor, DefaultTrainer
from engine_helpers import At, Runs, contents, write_blocks
from fault_run import differences
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from unet import add_unet_config
from unet.checkpoint.trained import load_trained
from unet.engine import hooks
from unet.engine.step.step import TrainStep
from unet.engine.trainer import UnetTrainer
from unet.errors import UserError


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    runs = Runs(tmp_path_factory.mktemp("trained"))
    runs.results = runs.train(SOLVER__MAX_ITER=50, INPUT__MIN_SIZE_TRAIN=(48,)).results
    return runs


def test_a_run_learns_and_leaves_its_files(trained):
    assert issubclass(UnetTrainer, DefaultTrainer)
    assert trained.results["sem_seg"]["mIoU"] > 85
    names = {path.name for path in (trained.root / "out").iterdir()}
    assert {"model_final.pth", "model_best.pth", "config.yaml", "report.html"} <= names
    assert "copypaste: mIoU" in trained.log()
    assert len(trained.log().splitlines()) < 30


def test_metrics_reach_the_log_the_json_file_and_tensorboard(trained):
    keys = {"total_loss", "lr", "images_per_second", "eta_seconds", "train_mIoU"}
    rows = trained.metrics()
    assert [row["iteration"] for row in rows] == [0, 19, 39, 49, 50]
    assert all(keys <= set(row) for row in rows[1:-1])
    assert rows[-2]["total_loss"] < rows[0]["total_loss"] / 2
    assert rows[1]["lr"] == pytest.approx(0.05 * (1 + math.cos(math.pi * 19 / 50)) / 2)
    assert rows[-1]["sem_seg/mIoU"] == trained.results["sem_seg"]["mIoU"]
    board = EventAccumulator(str(trained.root / "out")).Reload()
    assert keys | {"sem_seg/mIoU"} <= set(board.Tags()["scalars"])
    [line] = [line for line in trained.log().splitlines() if "step 50/50" in line]
    assert all(word in line for word in ("loss", "train mIoU", "lr", "images/s", "left"))


def test_the_stock_predictor_is_right_from_config_yaml(trained):
    cfg = get_cfg()
    add_unet_config(cfg)
    cfg.merge_from_file(str(trained.root / "out/config.yaml"))
    assert cfg.INPUT.MIN_SIZE_TEST == 48
    scores = DefaultPredictor(cfg)(cv2.imread(str(trained.data / "images/val/val0.png")))["sem_seg"]
    truth = cv2.imread(str(trained.data / "masks/val/val0.png"), cv2.IMREAD_UNCHANGED)
    assert np.mean(scores.argmax(0).cpu().numpy() == truth) > 0.9


def test_a_checkpoint_alone_gives_the_model_and_its_data(trained):
    model, info, cfg = load_trained(trained.final(), ["TEST.MODE", "whole"], "cpu")
    assert not model.training
    assert (len(info.class_names), cfg.TEST.MODE, cfg.INPUT.MIN_SIZE_TRAIN) == (3, "whole", (48,))
    torch.testing.assert_close(dict(model.state_dict()), trained.checkpoint()["model"])


def test_evaluation_repeats_the_score_and_changes_no_file(trained):
    """The config lacks the run's training scale, so the checkpoint must supply it."""
    before = contents(trained.root / "out")
    assert UnetTrainer.evaluate(trained.cfg()) == trained.results
    after = contents(trained.root / "out")
    assert {path: after[path] for path in before} == before
    new = after.keys() - before.keys()
    assert {path.name for path in new} == {"log.txt", "report.html", "results.json"}
    assert {path.parents[1].name for path in new} == {"evaluations"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "empty"}, "no model to evaluate"),
        ({"MODEL__WEIGHTS": "missing.pth"}, "no checkpoint file"),
        ({"MODEL__BACKBONE__UNET_CHANNELS": [8, 16]}, "another network"),
        ({"MODEL__BACKBONE__ACTIVATION": "GELU"}, "ACTIVATION 'ReLU' -> 'GELU'"),
        ({"MODEL__SEM_SEG_HEAD__NUM_CLASSES": 4}, "NUM_CLASSES"),
        ({"DATASETS__TRAIN": ()}, "nothing to score"),
    ],
)
def test_evaluation_never_scores_the_wrong_network(trained, settings, message):
    with pytest.raises(UserError, match=message):
        UnetTrainer.evaluate(trained.cfg(**settings))


def test_fine_tuning_onto_other_classes_lists_what_was_not_loaded(trained, runs):
    other = write_blocks(runs.root / "other", classes=4, brightness=0.5)
    trainer = runs.trainer(resume=False, DATASETS__TRAIN=other, MODEL__WEIGHTS=trained.final())
    weights, source = trainer.model.state_dict(), trained.checkpoint()["model"]
    fresh = [name for name in weights if not torch.equal(weights[name], source[name])]
    assert fresh
    assert all(name.startswith("sem_seg_head") and name in runs.log() for name in fresh)
    assert (trainer.start_iter, trainer.optimizer.state) == (0, {})
    assert "mIoU" in trainer.train()["sem_seg"]


def test_fine_tuning_on_deeper_images_measures_them_anew(trained, runs):
    for path in runs.data.glob("images/*/*.png"):
        cv2.imwrite(str(path), cv2.imread(str(path)).astype(np.uint16) * 200)
    trainer = runs.trainer(resume=False, MODEL__WEIGHTS=trained.final())
    assert trainer.model.backbone.standardize.mean.min() > 10_000
    trainer.train()


def test_the_optimizer_can_be_restored_at_step_zero(trained, runs):
    settings = {"MODEL__WEIGHTS": trained.final(), "SOLVER__RESTORE_OPTIMIZER": True}
    trainer = runs.trainer(resume=False, **settings)
    saved = trained.checkpoint()["training"]["optimizer"]["state"]
    for name, parameter in trainer.model.named_parameters():
        torch.testing.assert_close(trainer.optimizer.state[parameter], saved[name])
    trainer.train()
    assert runs.metrics()[0]["iteration"] == 0
    assert f"weights and optimizer state from {trained.final()}" in runs.log()


def test_the_step_is_read_only_to_log_or_save(runs, monkeypatch):
    reads, read = [], TrainStep.read
    monkeypatch.setattr(TrainStep, "read", lambda step: reads.append(1) or read(step))
    runs.train(SOLVER__MAX_ITER=30, SOLVER__CHECKPOINT_PERIOD=25)
    assert len(reads) == 4  # Steps 1, 20, 25 and 30


def test_an_unset_seed_is_fresh_and_recorded(runs):
    seeds = [runs.train(name, SEED=-1).cfg.SEED for name in "ab"]
    assert seeds[0] != seeds[1]
    assert f"SEED: {seeds[0]}\n" in (runs.root / "a/config.yaml").read_text()
    runs.train("again", SEED=seeds[0])
    assert not differences(runs.final("a"), runs.final("again"))
    assert differences(runs.final("a"), runs.final("b"))


@pytest.mark.parametrize(
    "settings",
    [
        {"SOLVER__AMP__ENABLED": True, "MODEL__BACKBONE__NORM": "SyncBN"},
        {"MODEL__BACKBONE__NORM": "GN", "MODEL__BACKBONE__UNET_CHANNELS": [16, 16]},
        {"INPUT__CROP__SIZE": (65, 51)},
    ],
)
def test_settings_that_crash_stock_detectron2_train(runs, settings):
    runs.train(**settings)
    assert runs.metrics()[-2]["total_loss"] < runs.metrics()[0]["total_loss"]


def test_gradients_are_clipped(runs):
    settings = {"SOLVER__CLIP_GRADIENTS__ENABLED": True, "SOLVER__CLIP_GRADIENTS__CLIP_VALUE": 1e-4}
    model = runs.train(**settings).model
    assert max(p.grad.abs().max() for p in model.parameters()) == pytest.approx(1e-4)


def test_the_average_is_what_is_shipped_and_scored(runs):
    trainer = runs.train(SOLVER__EMA_DECAY=0.9)
    shipped, name = runs.checkpoint()["model"], next(trainer.model.named_parameters())[0]
    assert not torch.equal(shipped[name], trainer.model.state_dict()[name])
    assert UnetTrainer.evaluate(runs.cfg())["sem_seg"]["mIoU"] == trainer.results["sem_seg"]["mIoU"]


def test_default_settings_save_and_evaluate_as_time_passes(runs):
    class Slow(UnetTrainer):
        def read_clock(self):
            super().read_clock()
            self.now = self.steps * 25.0
            return self.now

    runs.train(kind=Slow, SOLVER__MAX_ITER=100, TEST__EVAL_PERIOD=0, SOLVER__CHECKPOINTS_KEPT=99)
    assert len(list(runs.root.glob("out/model_0*.pth"))) == 19  # Every 125 s
    runs.train("scored", kind=Slow, SOLVER__MAX_ITER=30)
    scored = [row["iteration"] for row in runs.metrics("scored") if "sem_seg/mIoU" in row]
    assert scored == [*range(2, 29, 3), 30]


def test_a_slow_chore_is_spaced_to_its_share_of_the_time():
    budget = hooks._Budget(now=0, seconds=120, share=0.005)
    budget.spend(120, 123)
    assert budget.due == 123 + 600


@pytest.mark.parametrize("spoiled", [4, 5], ids=["seen in the loss", "in the last update"])
def test_divergence_stops_the_run_and_keeps_the_good_checkpoint(runs, spoiled):
    def explode(trainer):
        trainer.optimizer.param_groups[0]["lr"] = math.inf

    with pytest.raises(UserError, match="diverged: the " + ("weights" if spoiled == 5 else "loss")):
        runs.train(hooks=[At(spoiled + 1, explode)], SOLVER__CHECKPOINT_PERIOD=3)
    assert [path.name for path in runs.root.glob("out/*.pth")] == ["model_0000002.pth"]
    assert runs.train().start_iter == 3


def test_two_runs_cannot_write_one_folder(runs):
    first = runs.trainer()
    with pytest.raises(UserError, match="Another run is writing"):
        runs.trainer()
    first.train()
    assert runs.train().start_iter == 8


def test_scaling_to_more_workers_keeps_the_automatic_settings(runs):
    cfg = UnetTrainer.auto_scale_workers(runs.cfg(SOLVER__REFERENCE_WORLD_SIZE=1), 4)
    assert (cfg.SOLVER.IMS_PER_BATCH, cfg.SOLVER.WARMUP_ITERS, cfg.TEST.EVAL_PERIOD) == (16, -1, -1)


def test_a_gpu_that_pytorch_cannot_use_is_reported(runs, monkeypatch):
    monkeypatch.setattr("unet.engine.run.config_file.unused_gpu_notice", lambda: "A GPU lies idle.")
    runs.train()
    assert "Warning: A GPU lies idle." in runs.log()


def test_one_override_changes_how_a_batch_becomes_losses(runs):
    class Doubled(UnetTrainer):
        @staticmethod
        def compute_losses(model, images, targets):
            losses, logits = UnetTrainer.compute_losses(model, images, targets)
            return losses | {"loss_again": losses["loss_sem_seg"]}, logits

    settings = {"SOLVER__WEIGHT_DECAY": 0, "SOLVER__MAX_ITER": 3}
    own = runs.train("own", kind=Doubled, **settings)
    weighted = runs.train(MODEL__SEM_SEG_HEAD__LOSS_WEIGHT=2, **settings)
    torch.testing.assert_close(own.model.state_dict(), weighted.model.state_dict())
    assert own.step.path.padded_widths and {"loss_again", "train_mIoU"} <= set(
        runs.metrics("own")[0]
    )
