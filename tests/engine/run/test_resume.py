import resource
import shutil

import pytest
import torch
from detectron2.engine import HookBase
from engine_helpers import At, contents, write_blocks
from fault_run import differences

from unet.engine.trainer import UnetTrainer
from unet.errors import UserError

EVERY_TWO = {"SOLVER__CHECKPOINT_PERIOD": 2}


@pytest.mark.parametrize(
    "settings",
    [
        {"INPUT__AUG__ROTATE": 20, "INPUT__AUG__NOISE": 0.3, "INPUT__AUG__CUTMIX": 0.5},
        {"SOLVER__OPTIMIZER": "AdamW", "SOLVER__EMA_DECAY": 0.9, "SOLVER__EAGER": True},
        {"SOLVER__OPTIMIZER": "Muon", "MODEL__BACKBONE__UNET_CHANNELS": [8, 24]},
    ],
    ids=["SGD", "AdamW", "Muon"],
)
def test_a_resumed_run_is_bit_identical(runs, device, settings):
    settings = settings | {"MODEL__DEVICE": device, "SOLVER__DETERMINISTIC": True}
    try:
        runs.train("unbroken", **settings)
        runs.interrupt(3, DATALOADER__NUM_WORKERS=2, TEST__EVAL_PERIOD=2, **settings)
        runs.interrupt(4, **settings | {"SEED": -1})
        assert runs.train(DATALOADER__NUM_WORKERS=3, **settings).start_iter == 4
    finally:
        torch.use_deterministic_algorithms(False)
    assert not differences(runs.final("unbroken"), runs.final())
    assert f"Resuming from {runs.root}/out/model_0000003.pth at step 4" in runs.log()


def test_a_truncated_newest_checkpoint_is_skipped(runs):
    runs.train("unbroken")
    runs.interrupt(6, **EVERY_TWO)
    newest = runs.root / "out/model_0000005.pth"
    newest.write_bytes(newest.read_bytes()[:-100])
    assert runs.train(**EVERY_TWO).start_iter == 4
    assert "model_0000005.pth is damaged" in runs.log()
    assert not differences(runs.final("unbroken"), runs.final())
    assert [row["iteration"] for row in runs.metrics()] == [0, 1, 3, 4, 5, 7, 8]


def test_a_failed_write_stops_the_run_and_loses_no_checkpoint(runs):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill_disk = At(3, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1])))
    try:
        with pytest.raises(UserError, match="Cannot write .*model_0000003.pth"):
            runs.train(hooks=[fill_disk], SOLVER__CHECKPOINTS_KEPT=1, **EVERY_TWO)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert runs.train().start_iter == 2


def test_the_last_few_checkpoints_are_kept(runs):
    runs.interrupt(4, SOLVER__CHECKPOINT_PERIOD=1)
    runs.train(SOLVER__CHECKPOINT_PERIOD=1)
    kept = sorted(path.stem[6:] for path in runs.root.glob("out/*.pth"))
    assert kept == ["0000004", "0000005", "0000006", "best", "final"]


def test_a_new_run_into_a_used_folder_is_refused_without_a_trace(runs):
    runs.interrupt(2)
    before = contents(runs.root / "out")
    with pytest.raises(UserError, match="Add --resume"):
        runs.train(resume=False)
    assert contents(runs.root / "out") == before


def test_resuming_from_a_file_never_rewinds_on_a_rerun(runs):
    runs.train("first", **EVERY_TWO)
    source = {"MODEL__WEIGHTS": runs.root / "first/model_0000001.pth"}
    runs.interrupt(5, **source)
    assert runs.metrics()[0]["iteration"] == 2
    assert runs.train(**source).start_iter == 5
    assert not differences(runs.final("first"), runs.final())

    final = runs.final().stat()
    shutil.rmtree(runs.root / "first")
    assert runs.train(**source).start_iter == 8
    assert runs.final().stat().st_mtime_ns == final.st_mtime_ns


def test_going_back_to_an_earlier_file_happens_once_and_deletes_nothing(runs):
    runs.train(**EVERY_TWO)
    final = runs.final().read_bytes()
    source = {"MODEL__WEIGHTS": runs.root / "out/model_0000001.pth"}
    runs.interrupt(3, **source)
    assert next(runs.root.glob("out/after-step-2-*/model_final.pth")).read_bytes() == final
    assert runs.train(**source).start_iter == 3


def test_a_file_of_another_run_does_not_take_over_a_folder(runs):
    runs.train("other")
    runs.interrupt(2)
    with pytest.raises(UserError, match="holds another run"):
        runs.train(MODEL__WEIGHTS=runs.final("other"))


def test_a_new_rate_and_length_are_applied_and_said(runs):
    runs.train()
    trainer = runs.train(SOLVER__BASE_LR=0.01, SOLVER__MAX_ITER=16, MODEL__WEIGHTS=runs.final())
    assert trainer.start_iter == 8
    assert [row["lr"] for row in runs.metrics() if row["iteration"] == 8] == [pytest.approx(0.005)]
    for change in ("BASE_LR 0.05 -> 0.01", "MAX_ITER 8 -> 16", "rate at this step 0 -> 0.005"):
        assert change in runs.log()
    assert runs.checkpoint()["steps"] == 16


def test_changes_that_cannot_be_applied_are_refused(runs):
    runs.interrupt(4)
    before = contents(runs.root / "out")
    for settings, message in [
        ({"SOLVER__MAX_ITER": 3}, "past SOLVER.MAX_ITER"),
        ({"SOLVER__OPTIMIZER": "AdamW"}, "trained with SGD"),
        ({"MODEL__BACKBONE__FREEZE_AT": 1}, "other layers frozen"),
        ({"MODEL__BACKBONE__UNET_CHANNELS": [8, 8, 8]}, "another network"),
        ({"MODEL__BACKBONE__ACTIVATION": "SiLU"}, "another network"),
        ({"DATASETS__TRAIN": write_blocks(runs.root / "four", classes=4)}, "class"),
    ]:
        with pytest.raises(UserError, match=message):
            runs.train(**settings)
    assert contents(runs.root / "out") == before


def test_the_best_is_remembered(runs):
    scores = iter([20, 90, 10, 30])

    class Scored(UnetTrainer):
        @classmethod
        def test(cls, cfg, model):
            return {"sem_seg": {"mIoU": next(scores)}}

    runs.interrupt(5, kind=Scored, TEST__EVAL_PERIOD=2)
    runs.train(kind=Scored, TEST__EVAL_PERIOD=2)
    best = runs.checkpoint(file="model_best.pth")
    assert (best["score"], best["steps"], next(scores, None)) == (90, 4, None)


def test_a_users_hook_keeps_its_state(runs):
    class Counter(HookBase):
        count = 0

        def before_step(self):
            self.count += 1

        def state_dict(self):
            return {"count": self.count}

        def load_state_dict(self, state):
            self.count = state["count"]

    class Counting(UnetTrainer):
        def build_hooks(self):
            self.counter = Counter()
            return [self.counter, *super().build_hooks()]

    runs.interrupt(3, kind=Counting)
    assert runs.train(kind=Counting).counter.count == 8
