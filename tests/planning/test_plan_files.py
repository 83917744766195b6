from pathlib import Path
from types import SimpleNamespace

import pytest
from engine_helpers import write_blocks

from unet import load_config
from unet_command import main

PLAN = Path("output/plan.yaml")


def edit(path):
    path.write_text(path.read_text().replace("BASE_LR: 0.005", "BASE_LR: 0.007"))
    return path.read_text()


def test_unet_plan_replaces_only_its_own_unedited_file(launched):
    words = ["plan", "data", "--output", str(PLAN)]
    assert main(words) == main([*words, "--minutes", "1"]) == 0
    assert load_config(PLAN).SOLVER.MAX_ITER <= 60
    written = PLAN.read_text()
    for text in (edit(PLAN), written + "SEED: 1\n", "SEED: 1", ""):
        PLAN.write_text(text)
        assert main(words) == 1
        assert PLAN.read_text() == text


@pytest.mark.parametrize("edited", [False, True])
def test_minutes_leave_the_plan_that_is_the_config(launched, edited):
    assert main(["train", "--data", "data"]) == 0
    text = edit(PLAN) if edited else PLAN.read_text()
    assert main(["train", "--config-file", str(PLAN), "--minutes", "1"]) == 0
    solver = launched[-1][0].SOLVER
    assert ("Muon", 0.007 if edited else 0.005) == (solver.OPTIMIZER, solver.BASE_LR)
    assert solver.MAX_ITER <= 60
    assert PLAN.read_text() == text


@pytest.mark.parametrize("edited", [False, True])
def test_resuming_other_data_with_no_checkpoint_plans_anew(launched, edited):
    write_blocks(Path("other"), seed=1)
    assert main(["train", "--data", "data"]) == 0
    text = edit(PLAN) if edited else None
    assert main(["train", "--data", "other", "--resume"]) == 0
    new = load_config("output/plan.resolved.yaml" if edited else PLAN)
    assert new.DATASETS.TRAIN == ("other:train",)
    assert launched[-1][0].SOLVER.BASE_LR == 0.005
    if edited:
        assert PLAN.read_text() == text
        assert main(["train", "--data", "data", "--resume"]) == 0
        assert launched[-1][0].SOLVER.BASE_LR == 0.007


def test_the_deadline_leaves_a_plan_that_was_edited_during_the_run(launched):
    assert main(["train", "--data", "data"]) == 0
    deadline, lengths = launched[-1][1], []
    text = edit(PLAN)
    deadline.trainer = SimpleNamespace(max_iter=100, set_length=lengths.append)
    for deadline.trainer.steps, deadline.trainer.now in ((1, 0), (10, 1e12)):
        deadline.after_step()
    assert (lengths, PLAN.read_text()) == ([20], text)
