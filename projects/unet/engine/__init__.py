"""The trainer, and the step, solver and run behind it."""

from .distributed.launch import launch
from .lazy import from_lazy_config, load_lazy_config
from .solver import Schedule, build_lr_scheduler, build_optimizer, parameter_groups
from .trainer import UnetTrainer
