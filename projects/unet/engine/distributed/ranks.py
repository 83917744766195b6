"""Decisions that every process must make alike."""

from collections.abc import Callable
from typing import Any, TypeVar

from detectron2.utils import comm
from torch import distributed as dist

from ...errors import UserError

T = TypeVar("T")


def on_main(action: Callable[[], T]) -> T:
    """Run `action` on rank 0 alone. Every rank gets its result, or its UserError."""
    if comm.get_world_size() == 1:
        return action()
    outcome: list[Any] = [None]
    if comm.is_main_process():
        try:
            outcome[0] = action()
        except (UserError, OSError) as error:
            outcome[0] = UserError(str(error))
    dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]
