"""Start or join the processes of a run: NCCL on GPUs, gloo on CPUs."""

import contextlib
import os
import re
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.queues import SimpleQueue
from types import FrameType
from typing import Any

import torch
from detectron2.engine import DEFAULT_TIMEOUT
from detectron2.utils import comm
from torch import distributed as dist
from torch import multiprocessing
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from ...devices import limit_threads
from ...errors import UserError
from .signals import handling_stops

STOP_STATUSES = (128 + signal.SIGINT, 128 + signal.SIGTERM)
_GLOO_SETTLE_SECONDS = 0.5
_BROKEN_LINK = re.compile(r"gloo/transport.*(by peer|Broken pipe)")  # A plain RuntimeError


class _LostProcess(UserError):
    """Another process has ended, and its own output says why."""


@dataclass(frozen=True)
class Processes:
    """The processes of a run: `size` in all, of which `local_size` are on this machine."""

    url: str
    size: int
    local_size: int
    first_rank: int
    on_gpus: bool


def launch(
    main: Callable[..., Any],
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
    args: tuple[Any, ...] = (),
    device: str = "",
) -> None:
    """Run `main(*args)` in `num_gpus` processes on this machine, or join torchrun's group.

    `device` is the run's MODEL.DEVICE; by default GPUs are used if there are any.
    """
    group = find_processes(num_gpus, num_machines, machine_rank, dist_url, device)
    if group.size == 1:
        main(*args)
    elif _under_torchrun():
        _run_in_group(int(os.environ["LOCAL_RANK"]), group, main, args)
    elif num_gpus == 1:
        _run_in_group(0, group, main, args)
    else:
        with tempfile.TemporaryDirectory() as folder:
            if dist_url == "auto":
                group = replace(group, url=f"file://{folder}/group")
            _spawn(group, main, args)


def find_processes(
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
    device: str = "",
) -> Processes:
    """The processes that `launch` starts or joins with these arguments, if it can."""
    on_gpus = device.startswith("cuda") if device else torch.cuda.is_available()
    if _under_torchrun():
        if num_gpus * num_machines > 1:
            raise UserError("torchrun starts the processes: drop --num-gpus and --num-machines.")
        rank, local_rank, size, local_size = (
            int(os.environ[name])
            for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
        )
        group = Processes("env://", size, local_size, rank - local_rank, on_gpus)
    elif num_gpus < 1 or not 0 <= machine_rank < num_machines:
        raise UserError("--num-gpus must be at least 1, and --machine-rank below --num-machines.")
    elif num_machines > 1 and "://" not in dist_url:
        raise UserError("Several machines need --dist-url tcp://HOST:PORT, naming machine 0.")
    else:
        size, first_rank = num_gpus * num_machines, machine_rank * num_gpus
        group = Processes(dist_url, size, num_gpus, first_rank, on_gpus)
    if group.size > 1:
        _check_devices(group, device)
    return group


def _under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ


def _check_devices(group: Processes, device: str) -> None:
    if group.on_gpus and group.local_size > torch.cuda.device_count():
        raise UserError(
            f"{group.local_size} processes need a GPU each, and PyTorch sees "
            f"{torch.cuda.device_count()} here."
        )
    if device.startswith("cuda:"):
        raise UserError(f"Several processes cannot share {device}: set MODEL.DEVICE cuda.")


def _spawn(group: Processes, main: Callable[..., Any], args: tuple[Any, ...]) -> None:
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    workers = multiprocessing.spawn(
        _work, (group, main, args, errors), nprocs=group.local_size, join=False
    )

    def forward(number: int, frame: FrameType | None) -> None:
        for pid in workers.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    try:
        with handling_stops(forward):
            while not workers.join():  # When one fails, this ends the others and raises.
                pass
    except (ProcessExitedException, ProcessRaisedException) as error:
        if not errors.empty():  # Any other process failed only because it lost that one.
            raise UserError(errors.get()) from None
        if isinstance(error, ProcessRaisedException):
            raise
        if error.exit_code in STOP_STATUSES:
            sys.exit(error.exit_code)
        cause = ", as happens when memory runs out" if error.signal_name == "SIGKILL" else ""
        raise UserError(f"Training stopped: {error}{cause}. Continue it with --resume.") from None


def _work(
    local_rank: int,
    group: Processes,
    main: Callable[..., Any],
    args: tuple[Any, ...],
    errors: SimpleQueue,
) -> None:
    limit_threads(group.local_size)
    try:
        _run_in_group(local_rank, group, main, args)
    except (UserError, OSError) as error:
        if isinstance(error, _LostProcess):
            time.sleep(2)  # If that process was on this machine, the launcher reports it instead.
        errors.put(str(error))
        sys.exit(1)
    except KeyboardInterrupt:  # torch would count it as success.
        sys.exit(128 + signal.SIGINT)


def _run_in_group(
    local_rank: int, group: Processes, main: Callable[..., Any], args: tuple[Any, ...]
) -> None:
    # From comm.all_gather in Detectron2's 2021 release.
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")
    if group.on_gpus:
        torch.cuda.set_device(local_rank)
    dist.init_process_group(
        "nccl" if group.on_gpus else "gloo",
        init_method=group.url,
        world_size=group.size,
        rank=group.first_rank + local_rank,
        timeout=DEFAULT_TIMEOUT,
    )
    # comm.get_local_rank needs this, and the 2021 release has no function that sets it.
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(group.local_size)
    try:
        main(*args)
        comm.synchronize()
    except RuntimeError as error:
        if not _BROKEN_LINK.search(str(error)):
            raise
        raise _LostProcess("Another process of this run has ended. Go on with --resume.") from error
    finally:
        # gloo's threads take the GIL to free a collective's tensors, and abort the process if
        # Python is already exiting. PyTorch has no call that waits for them.
        time.sleep(_GLOO_SETTLE_SECONDS)
    dist.destroy_process_group()
