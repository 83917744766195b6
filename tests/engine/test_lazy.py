import json
import re

import onnxruntime
import pytest
import torch
from detectron2.engine import DefaultPredictor
from fault_run import differences

import unet_command
from unet.checkpoint.files import write_checkpoint
from unet.checkpoint.trained import load_trained
from unet.config.files import load_config
from unet.engine.lazy import from_lazy_config, load_lazy_config
from unet.engine.trainer import UnetTrainer
from unet.errors import UserError


def lazy_command(runs, *words, config="lazy/unet_ds8.py"):
    tiny = [
        f"train.output_dir={runs.root}/lazy",
        "train.max_iter=6",
        "train.seed=1",
        "train.device=cpu",
        "train.checkpointer.period=2",
        "dataloader.train.total_batch_size=2",
        "dataloader.train.mapper.recipe.crop_size=[32,32]",
    ]
    arguments = ["--config-file", config, "--data", runs.data, *tiny, *words]
    return unet_command.main(["train", *map(str, arguments)])


@pytest.mark.parametrize(
    ("yaml", "twin"),
    [
        ("Base-UNet-DS16-Semantic", "lazy/base_unet_ds16.py"),
        ("UNet-DS8-Semantic", "lazy/unet_ds8.py"),
    ],
)
def test_twins_give_identical_weights_and_predict_alike(runs, yaml, twin):
    arguments = f"""train --config-file {yaml} --data {runs.data} OUTPUT_DIR {runs.root}/out SEED 1
        MODEL.DEVICE cpu SOLVER.MAX_ITER 6 SOLVER.IMS_PER_BATCH 2 INPUT.CROP.SIZE 32,32
        INPUT.MIN_SIZE_TEST 40"""
    assert unet_command.main(arguments.split()) == 0
    assert lazy_command(runs, "dataloader.test.min_size=40", config=twin) == 0
    assert not differences(runs.final(), runs.final("lazy"))

    first, second = (load_trained(runs.final(name), device="cpu") for name in ("out", "lazy"))
    inputs = [{"image": torch.rand(3, 21, 30) * 255}]
    torch.testing.assert_close(first.model(inputs), second.model(inputs), rtol=0, atol=0)
    assert first.info == second.info
    for key in ("MIN_SIZE_TRAIN", "MAX_SIZE_TRAIN", "MIN_SIZE_TEST"):
        assert first.cfg.INPUT[key] == second.cfg.INPUT[key]


def test_its_checkpoint_exports(runs):
    assert lazy_command(runs, "train.max_iter=1", "model.backbone.channels=[4,4]") == 0
    onnx_file = runs.root / "lazy.onnx"
    assert unet_command.main(["export", str(runs.final("lazy")), "--output", str(onnx_file)]) == 0
    image = torch.randint(256, (1, 21, 30, 3), generator=torch.Generator().manual_seed(0))
    session = onnxruntime.InferenceSession(onnx_file)
    labels = session.run(None, {session.get_inputs()[0].name: image.byte().numpy()})[0]
    model = load_trained(runs.final("lazy"), device="cpu").model
    [expected] = model([{"image": image[0].permute(2, 0, 1).float()}])
    assert labels[0].tolist() == expected["sem_seg"].argmax(0).tolist()


def test_it_resumes_and_evaluates(runs, capsys):
    assert lazy_command(runs) == 0
    unbroken = runs.final("lazy").rename(runs.root / "unbroken.pth")
    (runs.root / "lazy/model_best.pth").unlink()
    assert lazy_command(runs, "--resume") == 0
    assert "at step 4 of 6" in runs.log("lazy")
    assert not differences(unbroken, runs.final("lazy"))

    assert lazy_command(runs, "--eval-only") == 0
    folder = ["OUTPUT_DIR", str(runs.root / "lazy"), "MODEL.DEVICE", "cpu"]
    assert unet_command.main(["train", "--eval-only", *folder]) == 0
    scores = re.findall(r"copypaste: ([\d.]+),", capsys.readouterr().out)
    assert len(scores) == 4
    assert len(set(scores)) == 1

    assert lazy_command(runs, "--resume", "train.max_iter=7", "optimizer.momentum=0.5") == 0
    assert "optimizer.momentum 0.9 -> 0.5" in runs.log("lazy")
    assert unet_command.main(["train", "--resume", *folder]) == 1
    assert "defined by a Python config" in capsys.readouterr().err

    predictor = DefaultPredictor(load_config(runs.root / "lazy/config.yaml"))
    assert predictor(torch.zeros(9, 7, 3).numpy())["sem_seg"].shape == (3, 9, 7)


def test_detectron2s_own_optimizer_and_schedule_entries_work(runs):
    (runs.root / "mine.py").write_text(
        """
import torch
from detectron2.config import LazyCall as L
from detectron2.solver.build import get_default_optimizer_params
from fvcore.common.param_scheduler import LinearParamScheduler
from unet.engine import load_lazy_config

_base = load_lazy_config("lazy/unet_ds8.py")
model, dataloader, train = _base.model, _base.dataloader, _base.train
optimizer = L(torch.optim.AdamW)(params=L(get_default_optimizer_params)(), lr=0.006)
lr_multiplier = L(LinearParamScheduler)(start_value=1, end_value=0)
"""
    )
    assert lazy_command(runs, config=runs.root / "mine.py") == 0
    assert [row["lr"] for row in runs.metrics("lazy")[:2]] == pytest.approx([0.006, 0.005])


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("train.max_itr=3", "Unknown setting train.max_itr"),
        ("trian.max_iter=3", "look like train.max_iter=100"),
        ("SOLVER.MAX_ITER", "look like train.max_iter=100"),
        ("train.max_iter=[", "Cannot apply"),
        ("train.max_iter=many", "must be a whole number"),
        ("optimizer.lr=${nowhere}", "nowhere"),
        ("model.backbone.chanels=[4,4]", "model.backbone cannot be built"),
        ("model.sem_seg_head.num_classes=2", "value 2 belongs to no class"),
    ],
)
def test_mistakes_get_a_message(runs, capsys, word, message):
    assert lazy_command(runs, word) == 1
    assert message in capsys.readouterr().err


def test_a_part_that_could_not_be_rebuilt_is_refused_before_training():
    lazy = load_lazy_config("lazy/unet_ds8.py")
    lazy.model.backbone._target_ = torch.nn.Identity
    with pytest.raises(UserError, match="Register it"):
        from_lazy_config(lazy)


def test_a_checkpoint_cannot_name_code_to_call(runs):
    assert lazy_command(runs) == 0
    checkpoint = runs.checkpoint("lazy")
    call = {"_target_": "os.mkdir", "path": str(runs.root / "ran")}
    checkpoint["config"]["MODEL"]["LAZY_MODEL"] = json.dumps(call)
    write_checkpoint(runs.root / "edited.pth", checkpoint)
    with pytest.raises(UserError, match="needs the part 'os.mkdir'"):
        load_trained(runs.root / "edited.pth")
    assert not (runs.root / "ran").exists()


def test_a_trainers_overrides_come_before_the_configs_entries():
    class Own(UnetTrainer):
        @classmethod
        def build_optimizer(cls, cfg, model):
            return "its own"

    kind, cfg = from_lazy_config(load_lazy_config("lazy/unet_ds8.py"), Own)
    assert kind.build_optimizer(cfg, None) == "its own"
    assert kind.build_lr_scheduler.__qualname__.endswith("LazyTrainer.build_lr_scheduler")
