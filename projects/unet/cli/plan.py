"""`unet plan`."""

from argparse import Namespace
from pathlib import Path

from ..checkpoint import default_config, write_atomically
from ..engine.logs import start_log
from ..errors import UserError
from ..planning import plan_config
from ..planning.plan import HEADER


def run(args: Namespace) -> int:
    output = Path(args.output)
    if output.exists() and not output.read_bytes().startswith(HEADER.encode()):
        raise UserError(f"{output} exists and is not a plan: choose another --output.")
    output.parent.mkdir(parents=True, exist_ok=True)
    start_log()
    cfg = default_config()
    cfg.DATASETS.TRAIN = (args.dataset,)
    plan = plan_config(cfg, args.minutes, trains_now=False).yaml
    write_atomically(output, plan.encode())
    print(f"\n{plan}\nWrote {output}. Train it with `unet train --config-file` and that path.")
    return 0
