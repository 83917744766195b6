"""Kill a training run again and again, and check that it ends bit-identical to an unbroken one.

python tools/fault_run.py --kills 50
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "projects"))

import torch
from surface_data import write_dataset

import unet_command
from unet.metadata.overrides import flatten

_STEPS_PER_KILL, _SAVE_PERIOD = 20, 4
_MOMENTS = ("saving", "training", "starting", "saving", "training")
_CONFIG = f"""
MODEL: {{DEVICE: cpu, BACKBONE: {{UNET_CHANNELS: [8, 12, 16]}}}}
INPUT:
  CROP: {{ENABLED: true, TYPE: absolute, SIZE: [32, 32]}}
  AUG: {{SCALE: [0.7, 1.4], ROTATE: 20, NOISE: 0.2, CUTMIX: 0.5}}
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.003
  IMS_PER_BATCH: 4
  EMA_DECAY: 0.9
  CHECKPOINT_PERIOD: {_SAVE_PERIOD}
TEST: {{EVAL_PERIOD: 30}}
SEED: 1
"""


def start_training(arguments: Sequence[object], log: Path, **environment: str) -> BaseProcess:
    """`unet train` in a process of its own, forked from one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["unet.cli.train", "torch._dynamo", "torch.utils.tensorboard"])
    words = [str(word) for word in arguments]
    process = context.Process(target=_train, args=(words, log, environment))
    process.start()
    return process


def _train(arguments: list[str], log: Path, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    # Under "forkserver", tqdm's lock is a named semaphore, which a kill would leave behind.
    multiprocessing.set_start_method("fork", force=True)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.exit(unet_command.main(["train", *arguments]))


def wait_until(process: BaseProcess, condition: Callable[[], bool], pause: float = 0.002) -> None:
    while process.is_alive() and not condition():
        time.sleep(pause)


def saved_steps(output: Path) -> int:
    return max((int(path.stem[6:]) + 1 for path in output.glob("model_[0-9]*.pth")), default=0)


def _partial_files(output: Path) -> set[Path]:
    return set(output.glob(".model_*.partial"))


def _interrupt(
    process: BaseProcess, output: Path, moment: str, step: int, rng: random.Random
) -> str:
    """Stop the process at a random time of the given kind. Returns what happened."""
    number = signal.SIGKILL
    if moment == "starting":
        time.sleep(rng.uniform(0, 0.3))
    else:
        target = max(step, saved_steps(output) + 1)
        wait_until(process, lambda: saved_steps(output) >= target)
        if moment == "saving":
            give_up = target + 3 * _SAVE_PERIOD  # A write may be too quick to catch.
            wait_until(
                process, lambda: bool(_partial_files(output)) or saved_steps(output) > give_up, 0
            )
        else:
            time.sleep(rng.uniform(0, 0.05))
            number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
    if process.is_alive() and process.pid:
        os.kill(process.pid, number)
    process.join()
    if process.exitcode not in (-number, 128 + number):
        raise RuntimeError(f"The run ended by itself, with status {process.exitcode}.")
    if moment == "starting":
        return "SIGKILL during start-up"
    return f"{number.name} during {'a save' if _partial_files(output) else 'training'}"


def differences(first: Path, second: Path) -> list[str]:
    """The names of the tensors (weights, average, optimizer) that differ in two checkpoints."""
    a, b = flatten(torch.load(first)), flatten(torch.load(second))
    tensors = [name for name, value in (a | b).items() if torch.is_tensor(value)]
    return [n for n in tensors if n not in a or n not in b or not torch.equal(a[n], b[n])]


def fault_run(folder: Path, kills: int, seed: int) -> tuple[Counter[str], list[str]]:
    """Returns the count of each kind of kill, and what differs at the end."""
    rng = random.Random(seed)
    write_dataset(folder / "data", {"train": 8, "val": 2}, (64, 64), seed)
    (folder / "config.yaml").write_text(_CONFIG)

    def start(name: str) -> BaseProcess:
        return start_training(
            [
                *("--config-file", folder / "config.yaml", "--data", folder / "data", "--resume"),
                *("OUTPUT_DIR", folder / name, "DATALOADER.CACHE_DIR", folder / "cache"),
                *("SOLVER.MAX_ITER", (kills + 3) * _STEPS_PER_KILL),
                *("DATALOADER.NUM_WORKERS", rng.randrange(4)),
            ],
            folder / f"{name}.log",
        )

    def finish(name: str) -> Path:
        process = start(name)
        process.join()
        if process.exitcode:
            raise RuntimeError((folder / f"{name}.log").read_text()[-3000:])
        return folder / name / "model_final.pth"

    unbroken = finish("unbroken")
    outcomes: Counter[str] = Counter()
    for kill in range(kills):
        step = kill * _STEPS_PER_KILL + rng.randrange(_STEPS_PER_KILL)
        moment = _MOMENTS[kill % len(_MOMENTS)]
        outcome = _interrupt(start("broken"), folder / "broken", moment, step, rng)
        outcomes[outcome] += 1
        print(f"{kill + 1}/{kills}: {outcome}; saved step {saved_steps(folder / 'broken')}")
    return outcomes, differences(unbroken, finish("broken"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder to keep the runs in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        outcomes, different = fault_run(args.keep or Path(scratch), args.kills, args.seed)
    for outcome, count in outcomes.most_common():
        print(f"{count:4d} {outcome}")
    print(f"These differ: {different}" if different else "Bit-identical to the unbroken run.")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
