"""Opens data sets for training and evaluation, by name or from a config."""

import logging
from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode

from ..errors import UserError
from ..metadata.fingerprints import History
from ..metadata.info import DataInfo
from .catalog import enter_in_catalogs, find_opened
from .check import check_data
from .dataset import Data, Dataset
from .problems import first_lines
from .sources.registered import is_registered
from .store.cache import Cache
from .store.split import Wanted

logger = logging.getLogger(__name__)

NO_HISTORY = History()


def open_data(
    train: Sequence[str],
    test: Sequence[str] = (),
    *,
    num_classes: int = 0,
    ignore_value: int = 255,
    saved: DataInfo | None = None,
    bgr: bool = False,
    cache_dir: str = "",
    cache_gb: float = 50,
    history: History | None = NO_HISTORY,
    pixel_size: float | None = None,
    unlabelled: str = "",
) -> Data:
    """Check and cache the data, and enter it in Detectron2's catalogs.

    `saved` is a trained model's DataInfo: labels and pixels are then read as they were for it.
    `history`, by default that model's, keeps its training images out of the score and old images
    on their side of a split. None splits it as the run of a format-1 checkpoint did.
    `pixel_size` is that of a model to fine-tune. `unlabelled` is a folder to teach on.
    """
    train, test = (
        [names] if isinstance(names, str) else list(map(str, names)) for names in (train, test)
    )
    if not train and not test:
        raise UserError("No data set is given: use `--data FOLDER`, or set DATASETS.TRAIN.")
    history = saved.history if saved and history is NO_HISTORY else history
    wanted = Wanted(num_classes, ignore_value, bgr, saved, pixel_size, history, unlabelled)
    data, problems = check_data(train, test, wanted, Cache(cache_dir, cache_gb))
    for note in problems.notes:
        logger.info(note)
    for warning in first_lines(problems.warnings):
        logger.warning(warning)
    problems.raise_errors()
    assert data
    enter_in_catalogs(data)
    return data


def prepare_data(cfg: CfgNode, saved: DataInfo | None = None, **lineage: Any) -> Data:
    """Open the config's data sets, and write what they decide into it. Idempotent.

    `lineage`: the `history`, `pixel_size` and `unlabelled` of `open_data`.
    """
    head = cfg.MODEL.SEM_SEG_HEAD
    if cfg.INPUT.FORMAT not in ("RGB", "BGR", "L"):
        raise UserError(f"INPUT.FORMAT is {cfg.INPUT.FORMAT}; it must be RGB or BGR.")
    data = open_data(
        cfg.DATASETS.TRAIN,
        cfg.DATASETS.TEST,
        num_classes=head.NUM_CLASSES,
        ignore_value=head.IGNORE_VALUE,
        saved=saved,
        bgr=cfg.INPUT.FORMAT == "BGR",
        cache_dir=cfg.DATALOADER.CACHE_DIR,
        cache_gb=cfg.DATALOADER.CACHE_GB,
        **lineage,
    )
    fill_config(cfg, data)
    return data


def fill_config(cfg: CfgNode, data: Data) -> None:
    head, channels = cfg.MODEL.SEM_SEG_HEAD, data.info.image.channels
    if cfg.INPUT.FORMAT == "L" and channels != 1:
        raise UserError(f"INPUT.FORMAT is L, but the images have {channels} channels.")
    normalisation = {}
    for key, neutral in (("PIXEL_MEAN", 0.0), ("PIXEL_STD", 1.0)):
        values = list(cfg.MODEL[key])
        normalisation[key] = [neutral] * channels if set(values) <= {neutral} else values
        if len(normalisation[key]) != channels:
            raise UserError(
                f"MODEL.{key} has {len(values)} entries, but the images have {channels} "
                "channel(s). Leave it out of the config to have it measured."
            )
    # update() also writes to a frozen config.
    cfg.MODEL.update(normalisation)
    head.update(NUM_CLASSES=data.info.num_classes, IGNORE_VALUE=data.info.ignore_value)
    cfg.MODEL.POINT_HEAD.update(NUM_CLASSES=data.info.num_classes)
    cfg.DATASETS.update(
        TRAIN=tuple(dataset.name for dataset in data.train_parts),
        TEST=tuple(dataset.name for dataset in data.test),
    )


def opened_dataset(name: str) -> Dataset:
    if is_registered(name) and not find_opened(name):
        open_data([], [name])
    dataset = find_opened(name)
    if dataset is None:
        raise UserError(f"{name}: is not open; call prepare_data or open_data first.")
    return dataset


def train_dataset(cfg: CfgNode) -> Dataset:
    """All of DATASETS.TRAIN as one data set."""
    dataset = _already_open(cfg, "+".join(cfg.DATASETS.TRAIN)) or prepare_data(cfg).train
    if dataset is None:
        raise UserError("DATASETS.TRAIN is empty: use `--data FOLDER`, or set it.")
    return dataset


def test_dataset(cfg: CfgNode, name: str) -> Dataset:
    if dataset := _already_open(cfg, name):
        return dataset
    # Opened with the config's other names, since the reading is decided from all of them.
    cfg = cfg.clone()
    cfg.DATASETS.update(TEST=tuple(dict.fromkeys([name, *cfg.DATASETS.TEST])))
    return prepare_data(cfg).test[0]


test_dataset.__test__ = False  # type: ignore[attr-defined]  # Or pytest collects it where imported.


def _already_open(cfg: CfgNode, name: str) -> Dataset | None:
    """The open data set of that name, if this config is one that prepare_data filled in from it."""
    dataset, head = find_opened(name), cfg.MODEL.SEM_SEG_HEAD
    if dataset is None:
        return None
    info = dataset.info
    opened_as = info.num_classes, info.ignore_value, info.image.channels, info.image.bgr
    channels, bgr = len(cfg.MODEL.PIXEL_MEAN), cfg.INPUT.FORMAT == "BGR"
    wanted = head.NUM_CLASSES, head.IGNORE_VALUE, channels, bgr
    return dataset if opened_as == wanted else None
