from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Options:
    """The arguments of `unet train`, under their own names."""

    config_file: str = ""
    data: str | None = None
    minutes: float | None = None
    fast: bool = False
    unlabelled: str | None = None
    resume: bool = False
    eval_only: bool = False
    opts: Sequence[Any] = ()  # KEY VALUE pairs; key=value for a Python config
    num_gpus: int = 1
    num_machines: int = 1
    machine_rank: int = 0
    dist_url: str = "auto"

    @classmethod
    def from_args(cls, args: object) -> "Options":
        return cls(**{option.name: getattr(args, option.name) for option in fields(cls)})

    @property
    def group(self) -> tuple[int, int, int, str]:
        return self.num_gpus, self.num_machines, self.machine_rank, self.dist_url

    @property
    def teaches(self) -> bool:
        return self.fast or bool(self.unlabelled)

    @property
    def is_python(self) -> bool:
        return self.config_file.endswith(".py")

    def overrides(self, *keys: str) -> bool:
        return any(str(word).startswith(keys) for word in self.opts)

    @property
    def names_weights(self) -> bool:
        return self.overrides("MODEL.WEIGHTS", "train.init_checkpoint=")
