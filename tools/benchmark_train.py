"""Time training end to end, beside the same recipe on stock Detectron2 parts and in a plain loop.

Each contender is a process of its own, on generated JPEG frames. Speed is the steps that appear in
its metrics.json against this script's clock, once it has warmed up.
"""

import argparse
import contextlib
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil
from surface_data import write_dataset

from unet import load_config

ROOT = Path(__file__).parents[1]
PEER = [str(ROOT / "tools/peer_training.py")]
CONTENDERS = {
    "unet": [str(ROOT / "train_net.py")],
    "stock": [*PEER, "stock"],
    "loop": [*PEER, "loop"],
    "compiled-loop": [*PEER, "compiled-loop"],
}


def watch(command: list[str], output: Path, seconds: float) -> tuple[float, float, int]:
    """Steps a second, seconds to the first step, and peak host memory outside mapped files."""
    metrics, began = output / "metrics.json", time.perf_counter()
    steps: dict[int, float] = {}  # When each logged step was first seen
    steady: list[tuple[int, float]] = []
    peak = 0
    with tempfile.TemporaryFile("w+") as log:
        child = psutil.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            while len(steady) < 2 or steady[-1][1] - steady[0][1] < seconds:
                if child.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{' '.join(command)} ended early:\n{log.read()[-3000:]}")
                time.sleep(0.02)
                lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
                step = json.loads(lines[-1])["iteration"] if lines else None
                if step is not None and step not in steps:
                    steps[step] = time.perf_counter() - began
                    warm = min(steps.values()) + seconds / 3
                    steady = [(step, at) for step, at in steps.items() if at > warm]
                    memory = child.memory_info()
                    peak = max(peak, memory.rss - memory.shared)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
    (first, start), (last, end) = steady[0], steady[-1]
    return (last - first) / (end - start), min(steps.values()), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--config-file", default="UNet-DS8-Semantic")
    add("--contenders", nargs="+", choices=CONTENDERS, default=["unet", "stock", "loop"])
    add("--frames", type=int, default=48)
    add("--frame", type=int, nargs=2, default=(2048, 2448), metavar=("HEIGHT", "WIDTH"))
    add("--seconds", type=float, default=30, help="least time that each contender is measured for")
    add("--opts", nargs="+", default=[], metavar="KEY VALUE")
    args = parser.parse_args()
    batch = load_config(args.config_file, args.opts).SOLVER.IMS_PER_BATCH
    with tempfile.TemporaryDirectory() as scratch:
        data = write_dataset(Path(scratch, "data"), {"train": args.frames}, args.frame)
        print("| | Images a second | unet's lead | First step, s | Main process's memory, GB |")
        print("|---|---|---|---|---|")
        speeds = []
        for name in args.contenders:
            output = Path(scratch, name)
            opts = ["DATASETS.TRAIN", f"{data}:all", "DATALOADER.CACHE_DIR", f"{scratch}/cache"]
            opts += ["OUTPUT_DIR", str(output), *args.opts]
            command = [sys.executable, *CONTENDERS[name], "--config-file", args.config_file, *opts]
            rate, first, peak = watch(command, output, args.seconds)
            speeds.append(rate * batch)
            cells = (
                f"{speeds[-1]:.1f} | {speeds[0] / speeds[-1]:.2f}x | {first:.0f} | {peak / 1e9:.1f}"
            )
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
