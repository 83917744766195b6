import math

import pytest

from unet.config.check import check_config, refuse_ignored_keys
from unet.config.files import load_config
from unet.config.values import saved_config
from unet.errors import UserError
from unet.shipped import shipped_folder

HEAD = "MODEL.SEM_SEG_HEAD."
REFINED = f"{HEAD}NAME PointRendSemSegHead MODEL.POINT_HEAD.COARSE_SEM_SEG_HEAD_NAME UnetSemSegHead"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (f"{HEAD}LOSS_TYPE dice", "DICE_WEIGHT"),
        (f"{HEAD}NORM SyncBN", "BACKBONE.NORM"),
        (f"{HEAD}CONVS_DIM 64", "UNET_CHANNELS"),
        (f"{HEAD}COMMON_STRIDE 2", "IN_FEATURES"),
        (f"{HEAD}ASPP_DROPOUT 0.5", "DeepLabV3Plus"),
        (f"{REFINED} {HEAD}CONVS_DIM 64", "UNET_CHANNELS"),
        (f"{HEAD}NAME SemSegFPNHead {HEAD}CLASS_WEIGHTS [1,2]", "UnetSemSegHead"),
        ("MODEL.RESNETS.DEPTH 101", "ENCODER"),
        ("MODEL.BACKBONE.NAME build_resnet_backbone MODEL.BACKBONE.NORM GN", "RESNETS"),
        ("VIS_PERIOD 20", "unet check"),
        ("SOLVER.STEPS [6e4]", "WarmupMultiStepLR"),
        ("SOLVER.OPTIMIZER adamw SOLVER.MOMENTUM 0.5", "SGD"),
        ("SOLVER.DETERMINISTIC True CUDNN_BENCHMARK True", "vary"),
    ],
)
def test_an_ignored_key_is_refused_only_in_a_new_run(words, advice):
    cfg = load_config(opts=words.split())
    with pytest.raises(UserError, match=f"^{words.split()[-2]} .*{advice}[^\n]*$"):
        refuse_ignored_keys(cfg)
    with pytest.raises(UserError):
        refuse_ignored_keys(cfg, load_config())
    check_config(saved_config(cfg.clone()))
    refuse_ignored_keys(cfg, cfg.clone())


def test_a_saved_number_in_text_equals_the_number():
    cfg = load_config(opts=["SOLVER.STEPS", "[6e4]"])
    refuse_ignored_keys(cfg, {"SOLVER": {"STEPS": ("6e4",)}})


@pytest.mark.parametrize(
    "words",
    [
        f"{HEAD}LOSS_TYPE cross_entropy {HEAD}COMMON_STRIDE 1 {HEAD}NORM BN",
        f"{HEAD}NAME MyHead {HEAD}CONVS_DIM 64 {HEAD}DICE_WEIGHT 1",
        f"MODEL.META_ARCHITECTURE MyModel VIS_PERIOD 20 {HEAD}CONVS_DIM 64",
        "SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR SOLVER.STEPS [5] SOLVER.GAMMA 0.5",
        "CUDNN_BENCHMARK True SOLVER.AMP.ENABLED True",
    ],
)
def test_keys_that_are_read_or_true_pass(words):
    cfg = load_config(opts=words.split())
    cfg.SOLVER.STEPS = list(cfg.SOLVER.STEPS)  # As programs assign it
    refuse_ignored_keys(cfg)


def test_the_shipped_configs_set_no_ignored_key():
    for path in shipped_folder("configs").rglob("*.yaml"):
        refuse_ignored_keys(load_config(path))


def test_numbers_that_yaml_takes_for_text(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("""
MODEL: {SEM_SEG_HEAD: {CLASS_WEIGHTS: [1e-2, 1]}, BACKBONE: {UNET_CHANNELS: [1e1, 2e1]}}
SOLVER: {STEPS: [6e4], WEIGHT_DECAY_BIAS: 1e-4, CLIP_GRADIENTS: {NORM_TYPE: .inf}}
INPUT: {LETTERBOX: [1e2, 2e2], ENABLE_RANDOM_CONTRAST: [5e-1, 2]}
TEST: {AUG: {MIN_SIZES: [4e2]}}
""")
    cfg = load_config(path)
    whole = *cfg.SOLVER.STEPS, *cfg.INPUT.LETTERBOX, *cfg.TEST.AUG.MIN_SIZES
    assert repr([*whole, *cfg.MODEL.BACKBONE.UNET_CHANNELS]) == "[60000, 100, 200, 400, 10, 20]"
    assert cfg.MODEL.SEM_SEG_HEAD.CLASS_WEIGHTS == [0.01, 1]
    assert cfg.INPUT.ENABLE_RANDOM_CONTRAST == (0.5, 2)
    assert (1e-4, math.inf) == (cfg.SOLVER.WEIGHT_DECAY_BIAS, cfg.SOLVER.CLIP_GRADIENTS.NORM_TYPE)


@pytest.mark.parametrize(
    "key", [f"{HEAD}CLASS_WEIGHTS", "SOLVER.STEPS", "SOLVER.WEIGHT_DECAY_BIAS"]
)
def test_words_are_no_numbers(key):
    with pytest.raises(UserError, match=f"{key} .* must be .*number"):
        load_config(opts=[key, "balanced"])
