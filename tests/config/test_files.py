import pytest

from unet.config.check import check_config
from unet.config.files import load_config
from unet.errors import UserError


def load(tmp_path, text, *opts):
    (tmp_path / "a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(tmp_path / "a.yaml", opts)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("SOLVER.BASE_LR", "1", 1.0),
        ("SOLVER.BASE_LR", "1e-3", 0.001),
        ("SOLVER.MAX_ITER", "1e4", 10000),
        ("SOLVER.EAGER", "true", True),
        ("SOLVER.WEIGHT_DECAY_BIAS", "0.1", 0.1),
        ("INPUT.MIN_SIZE_TRAIN", "512", (512,)),
        ("INPUT.CROP.SIZE", "(384, 256)", [384, 256]),
        ("INPUT.RANDOM_FLIP", "none", "none"),
        ("MODEL.WEIGHTS", "2024", "2024"),
        ("MODEL.WEIGHTS", '""', ""),
        ("DATASETS.TRAIN", "my data/x:train", ("my data/x:train",)),
        ("DATASETS.TRAIN", "2024", ("2024",)),
        ("DATASETS.TEST", '("a", "b")', ("a", "b")),
    ],
)
def test_values_read_alike_in_files_and_overrides(tmp_path, key, text, value):
    *groups, name = key.split(".")
    lines = [f"{'  ' * depth}{word}:" for depth, word in enumerate([*groups, name])]
    for node in (load(tmp_path, "\n".join(lines) + f" {text}"), load_config(opts=[key, text])):
        for word in [*groups, name]:
            node = node[word]
        assert node == value
        assert type(node) is type(value)


def test_a_range_can_be_switched_off_again(tmp_path):
    key = "INPUT.ENABLE_RANDOM_CONTRAST"
    cfg = load(tmp_path, "INPUT:\n  ENABLE_RANDOM_CONTRAST: (0.7, 1.3)", key, "None")
    assert cfg.INPUT.ENABLE_RANDOM_CONTRAST is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    cfg = load(tmp_path, "OUTPUT_DIR: 输出\r\nTEST:\r\n  # MODE: slide\r\n".encode(encoding))
    assert cfg.OUTPUT_DIR == "输出"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("# nothing\n", "is empty"),
        ("SEED:1", "space after each colon"),
        ("SOLVER:\n\tMAX_ITER: 1", "not valid YAML"),
        ("SOLVER: {MAX_ITER: 1}\nSOLVER: {BASE_LR: 1}", "`SOLVER` is given twice"),
        ("SOLVER: {MAX_ITERS: 1}", "Did you mean SOLVER.MAX_ITER"),
        ("BASE_LR: 1", "Did you mean SOLVER.BASE_LR"),
        ("SOLVER: {MAX_ITER: 1.5}", "must be a whole number"),
        ("SOLVER: {BASE_LR: fast}", "must be a number"),
        ("SOLVER: {BASE_LR: .nan}", "must be a number"),
        ("SOLVER: 3", "group of keys"),
        ("INPUT:\n  MIN_SIZE_TRAIN: (1, 2", "must be a list"),
        ("_BASE_: a.yaml", "its own _BASE_"),
        ("_BASE_: missing.yaml", "no config file .*missing.yaml"),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message) as caught:
        load(tmp_path, text)
    assert str(tmp_path) in str(caught.value)


def test_python_tags_are_refused_in_a_base_too(tmp_path):
    (tmp_path / "base.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir [{tmp_path}/ran]")
    with pytest.raises(UserError, match="no Python tags"):
        load(tmp_path, "_BASE_: base.yaml")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("opts", [["SEED"], ["SEED=1"], ["SEED=1", "SOLVER.MAX_ITER=2"]])
def test_overrides_come_in_pairs(opts):
    with pytest.raises(UserError, match="KEY VALUE pairs"):
        load_config(opts=opts)


def test_shipped_configs_are_found_by_name_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("UNet-DS8-Semantic", "UNet-DS8-Semantic.yaml", "configs/UNet-DS8-Semantic.yaml"):
        assert load_config(name).MODEL.BACKBONE.UNET_CHANNELS == [16, 32, 32, 64]
    cfg = load(tmp_path, "_BASE_: UNet-DS8-Semantic.yaml\nSOLVER: {MAX_ITER: 7}")
    assert (cfg.MODEL.BACKBONE.UNET_CHANNELS, cfg.SOLVER.MAX_ITER) == ([16, 32, 32, 64], 7)


def test_keys_that_only_git_main_dumps_are_accepted(tmp_path):
    cfg = load(tmp_path, "FLOAT32_PRECISION: ''\nSOLVER: {BASE_LR_END: 0.001, NUM_DECAYS: 3}")
    assert cfg.SOLVER.BASE_LR_END == 0.001


@pytest.mark.parametrize(
    "opts",
    [
        ["SOLVER.MAX_ITER", "0"],
        ["SOLVER.BASE_LR", "-1"],
        ["SOLVER.EMA_DECAY", "1"],
        ["SOLVER.CHECKPOINTS_KEPT", "0"],
        ["MODEL.DEVICE", "gpu"],
        ["MODEL.DEVICE", "cuda:99"],
        ["MODEL.BACKBONE.NAME", "build_unet"],
        ["TEST.PRECISE_BN.ENABLED", "True"],
    ],
)
def test_impossible_settings_are_refused_by_name(opts):
    with pytest.raises(UserError, match=opts[0].removesuffix(".ENABLED")):
        check_config(load_config(opts=opts))
