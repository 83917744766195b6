"""The `unet` command. Its arguments are parsed before PyTorch is imported, so --help is quick."""

import argparse
import importlib
import math
import signal
import sys
from collections.abc import Callable, Sequence

from unet.errors import UserError, plain_messages, printable

_DATASET_HELP = "a folder or description file, with an optional :split"
_WEIGHTS_HELP = "a checkpoint, such as output/model_final.pth"


def main(argv: Sequence[str] | None = None, run: Callable[..., int | None] | None = None) -> int:
    """Give the parsed arguments to `run` or to their command, and turn errors into a status."""
    args = parse_arguments(argv)
    try:
        from unet.hardware import keep_freed_memory

        if args.command != "predict":  # With an ONNX file, that one needs no PyTorch.
            from unet.devices import limit_threads

            limit_threads()
        keep_freed_memory()
        with plain_messages(args.command):
            return (run or importlib.import_module(f"unet.cli.{args.command}").run)(args) or 0
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except (UserError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "detectron2"):
            raise
        advice = "Without it, only `unet predict` works, with a model that is named *.onnx."
        print(f"Error: {error.name} is not installed. {advice}", file=sys.stderr)
        return 1


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="unet", description="Train UNets for semantic segmentation, and put them to work."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_arguments, summary in [
        ("train", _add_train, "Train, resume or evaluate a model."),
        ("check", _add_check, "List the problems of a data set, and show how it is read."),
        ("plan", _add_plan, "Write a config that suits a data set and this machine."),
        ("predict", _add_predict, "Segment images."),
        ("export", _add_export, "Write a model as one ONNX file."),
    ]:
        add_arguments(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )

    # Overrides are whatever `train` does not know, so that flags may stand anywhere among them.
    args, rest = parser.parse_known_args(argv)
    unknown = [word for word in rest if args.command != "train" or word.startswith("--")]
    if unknown:
        commands.choices[args.command].error(f"unrecognized arguments: {' '.join(unknown)}")
    if args.command == "train":
        args.opts = rest
    return args


def _add_train(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [KEY VALUE ...]"
    parser.epilog = "KEY VALUE pairs override a YAML config; key=value overrides a Python one."
    add = parser.add_argument
    add("--config-file", default="", metavar="FILE", help="YAML, Python, or a shipped one's name")
    add("--data", metavar="DATASET", help=_DATASET_HELP)
    add("--minutes", type=_minutes, metavar="M", help="plan a run of about this length")
    _add_teaching(parser)
    add("--resume", action="store_true", help="continue the run in OUTPUT_DIR, if there is one")
    add("--eval-only", action="store_true", help="score MODEL.WEIGHTS, or OUTPUT_DIR's model")
    add("--num-gpus", type=int, default=1, metavar="N", help="processes on this machine")
    add("--num-machines", type=int, default=1, metavar="N", help="machines in all")
    add("--machine-rank", type=int, default=0, metavar="R", help="this machine's number, from 0")
    add("--dist-url", default="auto", metavar="URL", help="tcp://HOST:PORT of machine 0")


def _add_teaching(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--fast", action="store_true", help="a convolutional model, which predicts quickly")
    add("--unlabelled", metavar="FOLDER", help="teach a --fast model on these images too")


def _add_check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help=_DATASET_HELP)
    parser.add_argument("--output", metavar="DIR", help="where to write the pictures")


def _add_plan(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help=_DATASET_HELP)
    parser.add_argument("--output", required=True, metavar="F.yaml", help="the config to write")
    parser.add_argument("--minutes", type=_minutes, metavar="M", help="time to train for")
    _add_teaching(parser)
    parser.add_argument(
        "--num-gpus", type=int, default=1, metavar="N", help="processes to plan for"
    )


def _add_predict(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("weights", metavar="MODEL", help=f"{_WEIGHTS_HELP}, or an exported ONNX file")
    add("inputs", nargs="+", metavar="INPUT", help="image files and folders")
    add("--output", required=True, metavar="DIR", help="masks go to DIR/masks")
    add("--probabilities", action="store_true", help="also write class probabilities")
    add("--no-overlays", action="store_true", help="do not draw the masks over the images")
    add("--opts", nargs="+", default=[], metavar="KEY VALUE", help="such as TEST.MODE slide")


def _add_export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weights", metavar="WEIGHTS", help=_WEIGHTS_HELP)
    parser.add_argument("--output", required=True, metavar="F.onnx", help="the file to write")
    parser.add_argument("--probabilities", action="store_true", help="add them as an output")
    parser.add_argument(
        "--int8", metavar="DATASET", help="quantize, and check the score on this data"
    )
    parser.add_argument(
        "--size", nargs=2, type=int, default=(), metavar=("H", "W"), help="take only this size"
    )


def _minutes(text: str) -> float:
    try:
        minutes = float(text)
    except ValueError:
        minutes = math.nan
    if not 0 < minutes < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number, not {text!r}")
    return minutes


if __name__ == "__main__":
    sys.exit(main())
