import argparse
from pathlib import Path

import numpy as np
from PIL.PngImagePlugin import PngInfo

from ..data.check import check_data
from ..data.dataset import Data, Dataset
from ..data.problems import some
from ..data.store.cache import Cache
from ..data.store.split import Wanted
from ..errors import UserError, printable
from ..io.sealed import marked_path
from .check_sheet import draw_sheet

_MARK = "unet check"


def run(args: argparse.Namespace) -> int:
    data, problems = check_data([str(args.dataset)], [], Wanted(), Cache(), every_split=True)
    lines = [*problems.notes, *(_summary(data) if data else [])]
    if data and data.train:
        path = marked_path(Path(args.output or "output/check", "sheet.png"), _MARK.encode())
        with problems.collect():
            _save_sheet(data.train, path, with_crops=not problems.errors)
            lines.append(f"Overlays and augmented crops: {path}")
    lines += ["", *(f"warning: {line}" for line in problems.warnings)]
    lines += [f"error: {line}" for line in problems.errors]
    verdict = "Training would be wrong." if problems.errors else "Ready to train."
    lines.append(f"{len(problems.errors)} error(s), {len(problems.warnings)} warning(s). {verdict}")
    for line in lines:
        print(printable(line))
    return int(bool(problems.errors))


def _save_sheet(dataset: Dataset, path: Path, with_crops: bool) -> None:
    sheet = draw_sheet(dataset, with_crops)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        text = PngInfo()
        text.add_text("Software", _MARK)
        sheet.save(path, compress_level=1, pnginfo=text)
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error}); choose another --output") from error


def _summary(data: Data) -> list[str]:
    info, datasets = data.info, [*data.train_parts, *data.test]
    sizes = np.concatenate([dataset.sizes for dataset in datasets])
    ends = dict.fromkeys(f"{w}x{h}" for h, w in sizes[np.argsort(sizes.prod(axis=1))[[0, -1]]])
    mean, std = (some(f"{value:.4g}" for value in values) for values in (info.mean, info.std))
    lines = [
        f"Images: {' to '.join(ends)}, {info.image.channels} channel(s) of {info.image.dtype}; "
        f"mean {mean}; deviation {std}",
        "",
    ]
    names = [
        "share of pixels (images)",
        *(f"{i} {n}" for i, n in enumerate(info.class_names)),
        "void",
    ]
    for name, *cells in zip(names, *map(_column, datasets), strict=True):
        lines.append(name.ljust(max(map(len, names))) + "".join(f"{cell:>20}" for cell in cells))
    lines.append("")
    for dataset in datasets:
        if empty := _empty_masks(dataset):
            lines.append(f"{len(empty)} empty mask(s) in {_split_name(dataset)}: {some(empty)}")
    return lines


def _split_name(dataset: Dataset) -> str:
    return dataset.name.rpartition(":")[2]


def _column(dataset: Dataset) -> list[str]:
    shares = dataset.class_pixels / dataset.sizes.prod(axis=1).sum()
    images = (len(np.unique(anchors[:, 0])) for anchors in dataset.anchors)
    cells = [f"{share:.3%} ({count})" for share, count in zip(shares, images, strict=True)]
    return [f"{_split_name(dataset)} ({len(dataset)})", *cells, f"{max(0, 1 - shares.sum()):.3%}"]


def _empty_masks(dataset: Dataset) -> list[str]:
    """The images that hold nothing but background and void."""
    marked = np.zeros(len(dataset), bool)
    for class_id, anchors in enumerate(dataset.anchors):
        marked[anchors[:, 0]] |= class_id != dataset.info.reading.background
    return [str(dataset.records[index]["image_id"]) for index in np.flatnonzero(~marked)]
