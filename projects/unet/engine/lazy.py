"""LazyConfig files. Their entries build the trainer's parts, and their settings become its cfg."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, LazyConfig
from detectron2.evaluation import DatasetEvaluator
from detectron2.solver import LRMultiplier
from detectron2.utils.registry import locate
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch import nn

from ..config.files import find_config
from ..config.lazy_model import build_entry, describe_model
from ..config.values import default_config, merge_values
from ..data.dataset import Dataset
from ..data.opening import test_dataset, train_dataset
from ..errors import UserError
from ..metadata.overrides import flatten
from .trainer import UnetTrainer

_ENTRIES = ("model", "dataloader", "optimizer", "lr_multiplier", "train")
_SETTINGS = {
    "train.output_dir": "OUTPUT_DIR",
    "train.init_checkpoint": "MODEL.WEIGHTS",
    "train.restore_optimizer": "SOLVER.RESTORE_OPTIMIZER",
    "train.max_iter": "SOLVER.MAX_ITER",
    "train.seed": "SEED",
    "train.device": "MODEL.DEVICE",
    "train.eager": "SOLVER.EAGER",
    "train.deterministic": "SOLVER.DETERMINISTIC",
    "train.ema_decay": "SOLVER.EMA_DECAY",
    "train.eval_period": "TEST.EVAL_PERIOD",
    "train.checkpointer.period": "SOLVER.CHECKPOINT_PERIOD",
    "train.checkpointer.max_to_keep": "SOLVER.CHECKPOINTS_KEPT",
    "train.clip_gradients.enabled": "SOLVER.CLIP_GRADIENTS.ENABLED",
    "train.clip_gradients.clip_type": "SOLVER.CLIP_GRADIENTS.CLIP_TYPE",
    "train.clip_gradients.clip_value": "SOLVER.CLIP_GRADIENTS.CLIP_VALUE",
    "train.clip_gradients.norm_type": "SOLVER.CLIP_GRADIENTS.NORM_TYPE",
    "dataloader.datasets.train": "DATASETS.TRAIN",
    "dataloader.datasets.test": "DATASETS.TEST",
    "dataloader.datasets.cache_dir": "DATALOADER.CACHE_DIR",
    "dataloader.datasets.cache_gb": "DATALOADER.CACHE_GB",
    "dataloader.test.min_size": "INPUT.MIN_SIZE_TEST",
    "dataloader.test.max_size": "INPUT.MAX_SIZE_TEST",
    "dataloader.test.mode": "TEST.MODE",
    "dataloader.test.crop_size": "TEST.CROP_SIZE",
    "dataloader.test.stride": "TEST.STRIDE",
    "dataloader.test.aug.enabled": "TEST.AUG.ENABLED",
    "dataloader.test.aug.flip": "TEST.AUG.FLIP",
    "dataloader.test.aug.scales": "TEST.AUG.SCALES",
}
# Arguments of the parts that checking the data, logging, resuming or predicting must know too.
_ARGUMENTS = {
    "model.pixel_mean": "MODEL.PIXEL_MEAN",
    "model.pixel_std": "MODEL.PIXEL_STD",
    "model.backbone.activation": "MODEL.BACKBONE.ACTIVATION",
    "model.backbone.norm": "MODEL.BACKBONE.NORM",
    "model.backbone.residual": "MODEL.BACKBONE.RESIDUAL",
    "model.sem_seg_head.in_features": "MODEL.SEM_SEG_HEAD.IN_FEATURES",
    "model.sem_seg_head.num_classes": "MODEL.SEM_SEG_HEAD.NUM_CLASSES",
    "model.sem_seg_head.ignore_value": "MODEL.SEM_SEG_HEAD.IGNORE_VALUE",
    "dataloader.train.total_batch_size": "SOLVER.IMS_PER_BATCH",
    "dataloader.train.mapper.recipe.min_size": "INPUT.MIN_SIZE_TRAIN",
    "dataloader.train.mapper.recipe.max_size": "INPUT.MAX_SIZE_TRAIN",
    "dataloader.train.mapper.recipe.letterbox": "INPUT.LETTERBOX",
}
_GROUPS_OF_SETTINGS = ("train.", "dataloader.datasets.", "dataloader.test.")
# In Detectron2's common/train.py. The trainer chooses these itself.
_UNUSED = ("train.amp.", "train.ddp.", "train.log_period")


def load_lazy_config(file: str | Path, overrides: Sequence[str] = ()) -> DictConfig:
    """Run a Python config (a path, or a shipped config's name) and apply key=value overrides."""
    path = find_config(file)
    try:
        lazy = LazyConfig.load(str(path))
    except Exception as error:  # The file is the user's code, and may raise anything.
        raise UserError(f"{path} failed: {error.__cause__ or error!r}") from error
    for override in overrides:
        key, equals, _ = override.partition("=")
        if not equals or key.split(".")[0] not in lazy:
            raise UserError(
                f"Overrides of a Python config look like train.max_iter=100, and begin with one of "
                f"{', '.join(map(str, lazy))}. Got: {override}"
            )
        try:
            LazyConfig.apply_overrides(lazy, [override])
        except Exception as error:  # Hydra, OmegaConf and Detectron2 each raise their own.
            raise UserError(f"Cannot apply {override}: {error}") from error
    return lazy


def from_lazy_config(
    lazy: DictConfig, base: Any = UnetTrainer
) -> tuple[type[UnetTrainer], CfgNode]:
    """The trainer class whose parts are the config's entries, and the cfg to give it."""
    if missing := [name for name in _ENTRIES if name not in lazy]:
        raise UserError(f"The Python config does not define {', '.join(missing)}.")
    try:
        entries: Any = OmegaConf.to_container(lazy, resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"The Python config cannot be resolved: {error}") from error

    def build(key: str, cfg: CfgNode, **supplied: Any) -> Any:
        group, _, name = key.partition(".")
        entry = entries[group].get(name, MISSING) if name else entries[group]
        supplied |= {"seed": cfg.SEED, "max_iter": cfg.SOLVER.MAX_ITER}
        return build_entry(entry, key, supplied, _callable)

    class LazyTrainer(UnetTrainer):
        @classmethod
        def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
            entries["optimizer"]["params"]["model"] = model
            return build("optimizer", cfg)

        @classmethod
        def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
            return LRMultiplier(optimizer, build("lr_multiplier", cfg), cfg.SOLVER.MAX_ITER)

        @classmethod
        def build_train_loader(cls, cfg: CfgNode, *, dataset: Dataset | None = None) -> Any:
            if cls.get_train_aug(cfg) is not None:
                return super().build_train_loader(cfg, dataset=dataset)
            return build("dataloader.train", cfg, dataset=dataset or train_dataset(cfg))

        @classmethod
        def build_evaluator(
            cls, cfg: CfgNode, dataset_name: str, *, dataset: Dataset | None = None
        ) -> DatasetEvaluator:
            dataset = dataset or test_dataset(cfg, dataset_name)
            return build("dataloader.evaluator", cfg, dataset_name=dataset_name, dataset=dataset)

    # What `base` overrides comes before the config's entries.
    bases = (LazyTrainer,) if base is UnetTrainer else (base, LazyTrainer)
    return type(base.__name__, bases, {}), _settings(entries)


def _callable(target: Any) -> Callable[..., Any]:
    return locate(target) if isinstance(target, str) else target


def _settings(entries: dict[str, Any]) -> CfgNode:
    cfg, keys = default_config(), _SETTINGS | _ARGUMENTS
    for name, value in flatten(entries).items():
        if name in keys:
            if value != MISSING:
                merge_values(cfg, {keys[name]: value}, f"the Python config ({name})")
        elif name.startswith(_GROUPS_OF_SETTINGS) and not name.startswith(_UNUSED):
            group = name.rpartition(".")[0]
            known = ", ".join(key for key in _SETTINGS if key.startswith(f"{group}."))
            raise UserError(f"Unknown setting {name} in the Python config. There are: {known}.")
    cfg.MODEL.META_ARCHITECTURE = "build_lazy_model"
    cfg.MODEL.LAZY_MODEL = describe_model(entries["model"])
    # Only so that a resumed run can say what has changed.
    parts = {name: entries[name] for name in ("model", "optimizer", "lr_multiplier")}
    cfg.LAZY = CfgNode(_as_text(parts | {"loader": entries["dataloader"].get("train")}))
    return cfg


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return str([_as_text(item) for item in value])
    plain = value is None or isinstance(value, int | float | str)
    return value if plain else getattr(value, "__name__", type(value).__name__)
