"""Real processes: signals, kills, and several ranks over loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from fault_run import differences, fault_run, saved_steps, start_training, wait_until

from unet.engine.distributed.launch import launch
from unet.engine.trainer import UnetTrainer
from unet.errors import UserError

TRAIN_NET = str(Path(__file__).parents[3] / "train_net.py")
EXACT = {
    "SOLVER__EAGER": True,
    "MODEL__BACKBONE__NORM": "SyncBN",
    "SOLVER__WEIGHT_DECAY": 0,
    "MODEL__SEM_SEG_HEAD__DICE_WEIGHT": 1,
}
ENDLESS = {"SOLVER__MAX_ITER": 10**6, "SOLVER__CHECKPOINT_PERIOD": 5}
PATIENCE = 180


@pytest.fixture
def start(runs):
    """Starts `unet train`, and ends whatever a failing test leaves running."""
    started = []

    def start(*words, log="console", **environment):
        started.append(start_training(words, runs.root / log, **environment))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def start_ranks(start):
    """Two ranks that find each other through torchrun's variables."""

    def start_ranks(*words):
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        group |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
        return [start(*words, log=f"rank{r}", RANK=r, LOCAL_RANK=r, **group) for r in "01"]

    return start_ranks


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def statuses(*processes):
    for process in processes:
        process.join(PATIENCE)
    return [process.exitcode for process in processes]


def test_a_few_kills_end_bit_identical(tmp_path):
    outcomes, different = fault_run(tmp_path, kills=4, seed=0)
    assert (outcomes.total(), different) == (4, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(runs, start, number):
    process = start(*runs.opts(SOLVER__MAX_ITER=10**6))
    log = runs.root / "out/log.txt"
    wait_until(process, lambda: log.exists() and "step 1/" in log.read_text())
    with pytest.raises(UserError, match="Another run"):
        runs.trainer()
    os.kill(process.pid, number)
    assert statuses(process) == [128 + number]
    assert f"Stopped by {number.name} and saved at step {saved_steps(log.parent)}." in runs.log()
    assert saved_steps(log.parent) > 0
    assert "Traceback" not in (runs.root / "console").read_text()


def assert_gradients_of_one_process(runs, file="model_final.pth"):
    """After one step, SGD's momentum is the gradient."""
    runs.train("single", SOLVER__MAX_ITER=1, **EXACT)
    two, one = runs.checkpoint(file=file), runs.checkpoint("single")
    momenta = (checkpoint["training"]["optimizer"]["state"] for checkpoint in (two, one))
    torch.testing.assert_close(*momenta, rtol=1e-3, atol=1e-5)
    assert "2 processes" in runs.log()
    assert runs.log().count("step 1/") == 1


def test_torchrun_gives_the_gradients_of_one_process(runs):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    opts = runs.opts(SOLVER__MAX_ITER=1, **EXACT)
    subprocess.run([*torchrun, *address, TRAIN_NET, *opts], check=True, timeout=PATIENCE)
    assert_gradients_of_one_process(runs)


def test_two_machines_need_no_shared_output_folder(runs, start):
    flags = ["--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{free_port()}", "--machine-rank"]
    machines = [
        start(*flags, rank, *runs.opts(name, SOLVER__MAX_ITER=1, **EXACT))
        for rank, name in enumerate(["out", "far"])
    ]
    assert statuses(*machines) == [0, 0]
    assert not (runs.root / "far").exists()
    assert_gradients_of_one_process(runs)


def test_two_machines_teach_with_muon_as_one_process_does(runs, start):
    settings = EXACT | {"SOLVER__OPTIMIZER": "Muon", "SOLVER__BASE_LR": 0.003}
    settings |= {"MODEL__BACKBONE__UNET_CHANNELS": [8, 32], "MODEL__BACKBONE__PRETRAINED": False}
    settings |= {"MODEL__TEACHER__TRANSFORMER": "test_vit", "MODEL__TEACHER__MAX_ITER": 2}
    settings |= {"MODEL__TEACHER__CACHED_MEGAPIXELS": 0.01, "DATALOADER__CACHED_MEGAPIXELS": 0.01}
    flags = ["--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{free_port()}", "--machine-rank"]
    machines = [
        start(*flags, rank, *runs.opts(name, SOLVER__MAX_ITER=3, **settings))
        for rank, name in enumerate(["out", "far"])
    ]
    assert statuses(*machines) == [0, 0] and not (runs.root / "far").exists()
    runs.train("single", SOLVER__MAX_ITER=3, **settings)
    name = "backbone.down.1.conv2.weight"  # Muon moves each of these by about 0.001.
    shared, single = (runs.checkpoint(run)["model"][name] for run in ("out", "single"))
    assert (shared - single).abs().mean() < 2e-5


def test_num_gpus_gives_those_gradients_and_passes_a_signal_on(runs, start):
    every_step = {"SOLVER__CHECKPOINT_PERIOD": 1, "SOLVER__CHECKPOINTS_KEPT": 1000}
    launcher = start("--num-gpus", 2, *runs.opts(**ENDLESS | EXACT | every_step))
    wait_until(launcher, lambda: saved_steps(runs.root / "out") > 0, 0.05)
    workers = psutil.Process(launcher.pid).children()
    launcher.terminate()
    assert statuses(launcher) == [143]
    assert "Stopped by SIGTERM and saved" in runs.log()
    assert len(workers) >= 2
    assert not any(worker.is_running() for worker in workers)
    assert_gradients_of_one_process(runs, "model_0000000.pth")


def test_a_run_moves_between_one_process_and_two(runs, start_ranks):
    runs.train("single", **EXACT)
    runs.interrupt(2, SOLVER__CHECKPOINT_PERIOD=5, **EXACT)
    ranks = start_ranks("--resume", *runs.opts(SOLVER__CHECKPOINT_PERIOD=5, **EXACT))
    assert statuses(*ranks) == [0, 0]
    assert (runs.root / "rank1").read_text().count("step") == 0
    assert (
        runs.train("back", MODEL__WEIGHTS=runs.root / "out/model_0000004.pth", **EXACT).start_iter
        == 5
    )
    for name in ("out", "back"):
        moved, single = (runs.checkpoint(run)["model"] for run in (name, "single"))
        for key in filter(lambda key: single[key].is_floating_point(), single):
            torch.testing.assert_close(moved[key], single[key], rtol=0, atol=1e-3)


def test_two_ranks_score_the_saved_model_as_one_process_does(runs, start_ranks):
    assert statuses(*start_ranks(*runs.opts(SOLVER__MAX_ITER=15))) == [0, 0]
    assert statuses(*start_ranks("--eval-only", *runs.opts())) == [0, 0]
    [results] = runs.root.glob("out/evaluations/*/results.json")
    alone = UnetTrainer.evaluate(runs.cfg())["sem_seg"]["mIoU"]
    assert runs.metrics()[-1]["sem_seg/mIoU"] == alone
    assert json.loads(results.read_text())["sem_seg"]["mIoU"] == alone


def test_two_ranks_resume_bit_identically_after_a_signal_to_one(runs, start_ranks):
    settings = {"SOLVER__MAX_ITER": 30, "SOLVER__CHECKPOINT_PERIOD": 5, "SOLVER__EMA_DECAY": 0.9}
    assert statuses(*start_ranks(*runs.opts("unbroken", **settings))) == [0, 0]
    ranks = start_ranks(*runs.opts(**settings))
    wait_until(ranks[1], lambda: saved_steps(runs.root / "out") > 0)
    ranks[1].terminate()
    assert statuses(*ranks) == [143, 143]
    assert statuses(*start_ranks("--resume", *runs.opts(**settings))) == [0, 0]
    assert not differences(runs.final("unbroken"), runs.final())


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_rank_dies_the_other_exits(runs, start_ranks, victim):
    ranks = start_ranks(*runs.opts(**ENDLESS))
    wait_until(ranks[victim], lambda: saved_steps(runs.root / "out") > 0)
    ranks[victim].kill()
    assert statuses(ranks[victim], ranks[1 - victim]) == [-signal.SIGKILL, 1]
    console = (runs.root / f"rank{1 - victim}").read_text()
    assert "Error: Another process of this run has ended" in console
    assert "Traceback" not in console


def test_a_mistake_on_several_ranks_is_one_message(runs, start):
    assert statuses(start("--num-gpus", 2, *runs.opts(SOLVER__IMS_PER_BATCH=3))) == [1]
    console = (runs.root / "console").read_text()
    assert console.count("Error: SOLVER.IMS_PER_BATCH is 3") == 1
    assert "Traceback" not in console


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_gpus": 0}, "at least 1"),
        ({"num_machines": 2}, "need --dist-url"),
        ({"num_gpus": 99, "device": "cuda"}, "need a GPU each"),
    ],
)
def test_impossible_launches_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        launch(print, **options)


@pytest.mark.skipif("OTHER_DETECTRON2" not in os.environ, reason="needs a second Detectron2 build")
def test_a_run_moves_between_detectron2_builds(runs):
    """OTHER_DETECTRON2 is a folder that holds the other build's `detectron2` package."""
    runs.train("unbroken")
    runs.interrupt(2, SOLVER__CHECKPOINT_PERIOD=5)
    command = [sys.executable, TRAIN_NET, "--resume", "--config-file", "out/config.yaml"]
    environment = os.environ | {"PYTHONPATH": os.environ["OTHER_DETECTRON2"]}
    subprocess.run(command, cwd=runs.root, env=environment, check=True)
    back = ["--resume", "--config-file", runs.root / "out/config.yaml"]
    assert runs.command(*back, name="back", MODEL__WEIGHTS=runs.root / "out/model_0000004.pth") == 0
    assert not differences(runs.final("unbroken"), runs.final())
    assert not differences(runs.final("unbroken"), runs.final("back"))
