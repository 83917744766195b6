"""The networks and the generated data that the suites combine."""

import shutil
from dataclasses import astuple, dataclass
from pathlib import Path

import cv2
import numpy as np
from detectron2.config import CfgNode
from surface_data import make_surface

from unet import UnetTrainer, load_config
from unet.data.store.parallel import map_on_all_cores

from .race import isolated

_RESNET = ["MODEL.BACKBONE.ENCODER", "resnet34", "MODEL.BACKBONE.PRETRAINED", False]
_RESNET += ["MODEL.BACKBONE.UNET_CHANNELS", [16, 32, 64, 128, 256, 512]]
_FAST = ["MODEL.BACKBONE.ENCODER", "resnet18", "MODEL.BACKBONE.PRETRAINED", False]
_FAST += ["MODEL.BACKBONE.UNET_CHANNELS", [16, 32, 64, 128, 256]]
_FAST += ["MODEL.SEM_SEG_HEAD.IN_FEATURES", ["p2"]]
NETWORKS: dict[str, tuple[str, list]] = {
    "small": ("UNet-DS8-Semantic", []),
    "medium": ("Base-UNet-DS16-Semantic", []),
    "paper": ("UNet-Paper-Semantic", []),
    "resnet18": ("UNet-DS8-Semantic", _FAST),
    "resnet34": ("UNet-DS8-Semantic", _RESNET),
}
_CELL = 32  # Side of the squares that stand for many classes


@dataclass(frozen=True)
class Images:
    """Pairs of `surface_data`, a quarter of them in `val`. `mixed` sides go down to half."""

    count: int
    height: int
    width: int
    classes: int = 3
    grey16: bool = False
    mixed: bool = False

    def make(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """An H,W,C image and its H,W class ids."""
        random = np.random.default_rng(index)
        shares = random.uniform(0.5, 1, 2) if self.mixed else (1, 1)
        height, width = int(self.height * shares[0]), int(self.width * shares[1])
        image, mask = make_surface(height, width, index)
        if self.classes > 3:
            cells = random.integers(self.classes, size=(height // _CELL + 1, width // _CELL + 1))
            mask = cells.astype(np.uint8).repeat(_CELL, 0).repeat(_CELL, 1)[:height, :width]
            tints = np.random.default_rng(0).integers(128, size=(self.classes, 3), dtype=np.uint8)
            image = image // 2 + tints[mask]
        if self.grey16:
            image = image[..., 1:2].astype(np.uint16) * 257
        return image, np.minimum(mask, self.classes - 1)

    def folder(self, parent: Path) -> Path:
        root = parent / "-".join(str(int(value)) for value in astuple(self))

        def write(index: int) -> None:
            image, mask = self.make(index)
            name = f"{'val' if index % 4 == 3 else 'train'}/{index:05}"
            suffix = "png" if self.grey16 else "jpg"
            for path, pixels in (
                (root / f"images/{name}.{suffix}", image[..., ::-1]),
                (root / f"masks/{name}.png", mask),
            ):
                path.parent.mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(path), pixels)

        if not (root / "dataset.yaml").exists():
            map_on_all_cores(write, self.count, "Generating")
            names = ", ".join(f"class_{index}" for index in range(self.classes))
            (root / "dataset.yaml").write_text(f"classes: [{names}]\n")
        return root


FRAMES = Images(16, 2048, 2448)
TILES = Images(100, 256, 256, classes=2)
GREY = Images(32, 1024, 1024, grey16=True, mixed=True)
MANY_CLASSES = Images(16, 1024, 1024, classes=150)


def pairs(root: Path, split: str = "*") -> list[tuple[Path, Path]]:
    images = sorted(root.glob(f"images/{split}/*"))
    return [(path, root / "masks" / path.parent.name / f"{path.stem}.png") for path in images]


def config(network: str, images: Images, parent: Path, *opts: object) -> CfgNode:
    file, own = NETWORKS[network]
    data = ["DATASETS.TRAIN", f"{images.folder(parent)}:train"]
    data += ["MODEL.SEM_SEG_HEAD.NUM_CLASSES", str(images.classes), "OUTPUT_DIR", "output"]
    return load_config(file, [*own, *data, *opts])


def checkpoint(network: str, images: Images, parent: Path) -> Path:
    """Trained at the native scale for a few seconds: enough for its labels to mean something."""
    kind = Images(16, 256, 256, images.classes, images.grey16)
    path = kind.folder(parent).with_suffix(f".{network}.pth")
    if not path.exists():
        opts = ["INPUT.MIN_SIZE_TRAIN", 0, "INPUT.CROP.SIZE", (64, 64), "SEED", 0]
        opts += ["SOLVER.OPTIMIZER", "AdamW", "SOLVER.BASE_LR", 0.003]
        opts += ["SOLVER.IMS_PER_BATCH", 4, "SOLVER.MAX_ITER", 40]
        isolated(_train, config(network, kind, parent, *opts), path)
    return path


def _train(cfg: CfgNode, path: Path) -> None:
    trainer = UnetTrainer(cfg)
    trainer.train()
    shutil.move(trainer.folder.final, path)
