"""`unet plan`."""

from argparse import Namespace
from pathlib import Path

from ..config.values import default_config
from ..data.opening import prepare_data
from ..engine.distributed.launch import find_processes
from ..engine.run.config_file import set_up_torch
from ..engine.run.logs import start_log
from ..errors import UserError, printable
from ..io.sealed import is_replaceable, write_sealed
from ..planning.planner import plan_config

_KIND = "plan"


def run(args: Namespace) -> int:
    output = Path(args.output)
    _require_replaceable(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    start_log()
    cfg = default_config()
    cfg.DATASETS.TRAIN = (args.dataset,)
    processes = find_processes(args.num_gpus, device=cfg.MODEL.DEVICE)
    set_up_torch(cfg)
    data, fast = prepare_data(cfg, unlabelled=args.unlabelled or ""), args.fast or args.unlabelled
    plan = plan_config(cfg, data, args.minutes, processes, (), fast, trains_now=False).as_yaml()
    _require_replaceable(output)  # Planning may have taken minutes.
    write_sealed(output, _KIND, plan)
    name = printable(str(output))
    print(f"\n{plan}\nWrote {name}. Train it with `unet train --config-file` and that path.")
    return 0


def _require_replaceable(output: Path) -> None:
    if not is_replaceable(output, _KIND):
        raise UserError(
            f"{output} exists, and is not as `unet plan` wrote it: choose another --output."
        )
