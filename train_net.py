#!/usr/bin/env python
"""Train or evaluate a UNet. The same as `unet train`, from a checkout with nothing installed."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "projects"))

if __name__ == "__main__":
    from unet_command import main

    sys.exit(main(["train", *sys.argv[1:]]))
