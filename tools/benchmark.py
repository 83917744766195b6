"""Run the product beside its peers, on the best device here, and print docs/benchmarks.md's tables.

The peers need `pip install ".[peers]"`; those that are missing are left out.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from benchmarks import (
    accuracy,
    checking,
    exported,
    files,
    huge,
    prediction,
    seeds,
    start_up,
    training,
)
from benchmarks.race import DEVICE, Options

SPEED = {
    "training": training.run,
    "prediction": prediction.run,
    "onnx": exported.run,
    "files": files.run,
    "report": files.run_report,
    "check": checking.run,
    "start": start_up.run,
}
SUITES = {**SPEED, "huge": huge.run, "seeds": seeds.run, "accuracy": accuracy.run}


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: up to start)")
    add("--rows", nargs="+", default=[], help="only these rows, by their first column")
    add("--contenders", nargs="+", default=[], help="only these columns")
    add("--seconds", type=float, default=4, help="least time that each cell is measured for")
    add("--headline", action="store_true", help="the GPU tests, then the README's two rows")
    add("--folder", type=Path, help="keep the generated data here, for the next run")
    add("--data", nargs="+", default=[], metavar="DATASET", help="for accuracy")
    add("--minutes", type=float, default=10, help="for accuracy: each contender's budget")
    add("--beside", default="", metavar="CHECKOUT", help="for accuracy: another commit's planner")
    args = parser.parse_args(argv)
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    if "accuracy" in args.suites and not args.data:
        parser.error("accuracy needs --data")
    if args.headline:
        args.suites, args.rows = ["training", "prediction"], ["small", "frame"]
    return args


def main(argv: list[str] | None = None) -> int:
    args, status = parse_arguments(argv), 0
    machine = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU"
    print(f"{machine}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}", flush=True)
    if args.headline:
        tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", "auto"]
        status = subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode
    with tempfile.TemporaryDirectory() as scratch:
        options = Options(
            folder=(args.folder or Path(scratch)).absolute(),
            seconds=args.seconds,
            rows=args.rows,
            contenders=args.contenders,
            data=args.data,
            minutes=args.minutes,
            beside=args.beside,
        )
        for suite in args.suites or SPEED:
            SUITES[suite](options)
    return status


if __name__ == "__main__":
    sys.exit(main())
