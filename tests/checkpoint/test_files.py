import os
import pickle
import resource
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d
from inference_helpers import make_info
from torch import nn

from unet.checkpoint.files import FORMAT_VERSION, Checkpoint, read_checkpoint, write_checkpoint
from unet.checkpoint.folder import RunFolder
from unet.checkpoint.trained import load_trained
from unet.checkpoint.weights import load_all_weights, load_matching_weights
from unet.errors import UserError


def save(path, steps=1, size=1000, **extra):
    write_checkpoint(
        path,
        {
            "model": {"w": torch.full([size], steps)},
            "steps": steps,
            "data": make_info().to_dict(),
            **extra,
        },
    )


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_numpy_values_and_configs_are_saved_as_plain_types(tmp_path):
    save(tmp_path / "a.pth", score=np.float64(1.5), config=CfgNode({"A": {"B": (1, 2)}}))
    loaded = torch.load(tmp_path / "a.pth", weights_only=True)
    assert type(loaded["score"]) is float
    assert loaded["config"] == {"A": {"B": (1, 2)}}
    assert loaded["format_version"] == FORMAT_VERSION


def test_other_objects_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(TypeError, match="checkpoint.hooks.mine"):
        save(tmp_path / "a.pth", hooks={"mine": object()})
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(tmp_path):
    save(tmp_path / "a.pth")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(UserError, match="Cannot write .*a.pth: File too large"):
            save(tmp_path / "a.pth", steps=2, size=100_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_checkpoint(tmp_path / "a.pth").steps == 1
    assert os.listdir(tmp_path) == ["a.pth"]


@pytest.mark.parametrize("name", ["a.pkl", "pickle.pth", "archive.pth"])
def test_loading_runs_no_code(tmp_path, name):
    content = {"model": MakesFolder(tmp_path / "ran")}
    if name == "archive.pth":
        torch.save(content, tmp_path / name)
    else:
        (tmp_path / name).write_bytes(pickle.dumps(content))
    with pytest.raises(UserError, match=name):
        read_checkpoint(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_later_format_is_refused_and_not_skipped(tmp_path):
    folder = RunFolder(tmp_path)
    save(folder.periodic(1))
    save(folder.periodic(2), 2, format_version=FORMAT_VERSION + 1)
    with pytest.raises(UserError, match="Upgrade"):
        folder.newest()


def test_bare_weights_are_read_but_cannot_predict(tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "a.pth")
    assert set(read_checkpoint(tmp_path / "a.pth").weights) == {"weight", "bias"}
    with pytest.raises(UserError, match="weights alone"):
        load_trained(tmp_path / "a.pth")


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:4000] + b"\xff" + b[4001:]],
    ids=["empty", "truncated", "one byte changed"],
)
def test_the_newest_whole_file_is_found(tmp_path, damage):
    folder = RunFolder(tmp_path)
    save(folder.final, 5)  # Of a run that was extended since.
    for steps in (9, 10, 11):
        save(folder.periodic(steps), steps)
    folder.periodic(11).write_bytes(damage(folder.periodic(11).read_bytes()))
    assert folder.newest().path == folder.periodic(10)


def test_a_folder_of_damaged_files_is_not_taken_for_an_empty_one(tmp_path):
    assert RunFolder(tmp_path).newest() is None
    (tmp_path / "model_final.pth").write_bytes(b"PK")
    with pytest.raises(UserError, match="damaged"):
        RunFolder(tmp_path).newest()


def test_pruning_keeps_the_last_few_and_other_files(tmp_path):
    folder = RunFolder(tmp_path)
    for path in [*map(folder.periodic, range(1, 6)), folder.best, tmp_path / "model_1.pth"]:
        path.touch()
    folder.prune(5, keep=2, spare=[str(folder.periodic(1))])
    kept = {path.stem.removeprefix("model_") for path in tmp_path.iterdir()}
    assert kept == {"0000000", "0000003", "0000004", "best", "1"}


def test_frozen_batch_norm_gets_exactly_the_saved_statistics():
    frozen = FrozenBatchNorm2d(2)
    load_all_weights(frozen, Checkpoint(Path("a.pth"), dict(nn.BatchNorm2d(2).state_dict())))
    assert torch.equal(frozen.running_var, torch.ones(2))


def test_weights_of_which_no_layer_fits_are_refused():
    with pytest.raises(UserError, match="No layer of a.pth"):
        load_matching_weights(nn.Linear(2, 2), nn.Linear(3, 2).state_dict(), "a.pth")
