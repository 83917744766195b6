"""From a name in DATASETS.TRAIN or TEST to a folder, a description or a registered data set."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import UserError
from ...shipped import shipped_folder
from .description import DESCRIPTION_NAME, Description, is_data_yaml, load_description
from .detection import list_samples
from .listing import Listing, Sample, split_name
from .registered import is_registered, list_registered

MY_DATASET = "MyDataset_Train"
ALL = "all"


@dataclass
class Source:
    name: str  # As the user wrote it, without the split
    description: Description
    listing: Listing
    whole: bool = False  # A catalog name, which is used whole: it takes no `:split`

    def __post_init__(self) -> None:
        self.splits: dict[str, list[Sample]] = {}
        for sample in self.listing.samples:
            self.splits.setdefault(sample.split, []).append(sample)

    @property
    def root(self) -> str:
        return str(self.description.root)

    @property
    def where(self) -> str:
        """Where a line that settles a question goes."""
        if is_registered(self.name):
            return f"a description of the folder, used in place of the name {self.name}"
        return self.description.where

    @property
    def training_split(self) -> str:
        """The samples outside any split folder train, unless there is a `train`."""
        return "train" if "train" in self.splits else ""


def parse_name(name: str) -> tuple[str, str]:
    """`source[:split]` -> source, split."""
    source, colon, split = name.rpartition(":")
    if not colon or "/" in split or is_registered(name) or os.path.exists(name):
        return name, ""
    return source, split_name(split)


def open_source(name: str) -> Source:
    if is_registered(name):
        return Source(name, Description(Path(name)), list_registered(name), whole=True)
    whole = name == MY_DATASET
    description = _my_dataset() if whole else _find_description(name)
    description.root = description.root.resolve()
    if not whole and not description.root.is_dir():
        raise UserError(
            f"{description.root}: there is no such folder. Put the data there, or say where it is: "
            f"{name.partition('@')[0]}@FOLDER"
        )
    return Source(name, description, list_samples(description), whole)


def _find_description(name: str) -> Description:
    """A folder, a description file, a shipped description's name, or `description@folder`."""
    path = Path(name).expanduser()
    shipped = shipped_folder("data")
    if name and path.is_dir():
        for own in (path / DESCRIPTION_NAME, (path / DESCRIPTION_NAME).with_suffix(".yml")):
            if own.is_file() and not is_data_yaml(own):
                return load_description(own, path)
        return Description(path)

    file_name, at, folder = (name, "", "") if path.exists() else name.partition("@")
    file = Path(file_name).expanduser()
    if not file.is_file() and file.parent.name in ("", "data"):
        file = shipped / f"{file.name.removesuffix('.yaml')}.yaml"
    if not file.is_file():
        names = ", ".join(sorted(path.stem for path in shipped.glob("*.yaml")))
        raise UserError(
            f"{name}: is not a folder, a description file, a shipped description ({names}) "
            "or a name in DatasetCatalog"
        )
    if file.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"{file}: give the data set's folder, or a description ending in .yaml")
    if is_data_yaml(file):
        description = Description(file.parent, format="yolo")
    elif file.resolve().parent == shipped.resolve():
        home = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
        description = load_description(file, home / file.stem)
    else:
        description = load_description(file, file.parent)
    return replace(description, root=Path(folder).expanduser()) if at else description


def _my_dataset() -> Description:
    root = Path("data").resolve()
    images, masks = "dataset/imgs", "dataset/segmentations"
    if not all((root / part).exists() for part in ("train.txt", images, masks)):
        raise UserError(
            f"{MY_DATASET} needs these below the working folder, {root.parent}:\n"
            "  data/train.txt                      one image file name a line\n"
            f"  data/{images}/*.jpg             the images\n"
            f"  data/{masks}/*.png    their masks, under the same names\n"
            "For data elsewhere, use `--data FOLDER`. To try the product first, run `make demo`."
        )
    own, splits = _find_description(str(root)), {"train": ["train.txt"]}
    return replace(own, format="masks", images=images, masks=masks, splits=splits)
