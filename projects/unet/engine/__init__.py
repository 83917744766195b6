from .config_file import load_config
from .launch import launch
from .solver import build_lr_scheduler, build_optimizer
from .trainer import UnetTrainer

__all__ = ["UnetTrainer", "build_lr_scheduler", "build_optimizer", "launch", "load_config"]
