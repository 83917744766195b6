"""Whether the tuned path costs accuracy: the demo's config both ways, over several seeds."""

from detectron2.config import CfgNode

from unet import UnetTrainer, load_config

from .cases import Images
from .race import Options, isolated
from .table import print_header, print_row

_SEEDS = range(6)


def run(options: Options) -> None:
    print_header("mIoU", [f"Seed {seed}" for seed in _SEEDS])
    data = str(Images(128, 256, 256).folder(options.folder))
    for path, eager in (("tuned", False), ("eager fp32", True)):
        opts = ["DATASETS.TRAIN", data, "DATASETS.TEST", (), "SOLVER.EAGER", eager]
        scores = [isolated(_score, load_config("Demo", [*opts, "SEED", seed])) for seed in _SEEDS]
        print_row([path, *(f"{score:.1f}" for score in scores)])


def _score(cfg: CfgNode) -> float:
    cfg.TEST.EVAL_PERIOD = 0
    return UnetTrainer(cfg).train()["sem_seg"]["mIoU"]
