#!/usr/bin/env python
"""Train or evaluate a UNet, as `unet train` does. It needs no installing: copy it and change it."""

import sys
from argparse import Namespace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "projects"))

import unet
import unet_command
from unet import UnetTrainer
from unet.api import Job


class Trainer(UnetTrainer):
    """A DefaultTrainer that reads data through UnetDatasetMapper and scores with UnetEvaluator.

    Override `get_train_aug`, `build_train_loader`, `compute_losses` or `build_evaluator` here:
    docs/extending.md has examples.
    """


def setup(args: Namespace) -> Job:
    """The defaults of add_unet_config, then --config-file, a plan, --data and KEY VALUE pairs.

    The result's `cfg` is the config.
    """
    return unet.setup(unet.Options.from_args(args))


def main(args: Namespace) -> None:
    job = setup(args)
    job.run(Trainer)  # Trains, resumes or with --eval-only scores, in --num-gpus processes


if __name__ == "__main__":
    sys.exit(unet_command.main(["train", *sys.argv[1:]], main))
