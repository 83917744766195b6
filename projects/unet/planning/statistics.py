from dataclasses import dataclass

import numpy as np

from ..data.dataset import Dataset
from ..metadata.info import DataInfo
from .orientation import Symmetries, symmetries

_IMAGES_A_CLASS = 12


@dataclass(frozen=True)
class DataStatistics:
    """What the planner knows of a training split. Lengths are in pixels."""

    images: int
    short_side: float  # Median
    pixels: float  # Of all images
    colour: bool
    rarest: str
    rarest_share: float
    thinnest: str
    thickness: float  # Of that class's regions: twice their area over their outline
    symmetries: Symmetries = Symmetries()
    offset: float = 0  # The most deviations by which a channel's mean lies from zero or the others'


def measure(dataset: Dataset, orients: bool = True) -> DataStatistics:
    """Without `orients`, the user knows the data's symmetry."""
    names, counts = dataset.info.class_names, dataset.class_pixels
    present = np.flatnonzero(counts).tolist()
    rarest = min(present, key=counts.__getitem__)
    thickness, thinnest = min((_thickness(dataset, class_id), class_id) for class_id in present)
    return DataStatistics(
        images=len(dataset),
        short_side=float(np.median(dataset.sizes.min(1))),
        pixels=float(dataset.sizes.prod(1).sum()),
        colour=dataset.info.image.channels == 3,
        rarest=names[rarest],
        rarest_share=float(counts[rarest] / counts.sum()),
        thinnest=names[thinnest],
        thickness=thickness,
        offset=_offset(dataset.info),
        symmetries=symmetries(dataset) if orients else Symmetries(),
    )


def _offset(info: DataInfo) -> float:
    mean, deviation = np.array(info.mean), np.array(info.std)
    distance = np.maximum(abs(mean), abs(mean - mean.mean()))
    return float((distance / np.where(deviation > 0, deviation, 1)).max())


def _thickness(dataset: Dataset, class_id: int) -> float:
    """Area says little of a crack or a membrane, which is large but easily lost by shrinking."""
    images = np.unique(dataset.anchors[class_id][:, 0])
    widths = []
    for index in images[:: max(len(images) // _IMAGES_A_CLASS, 1)]:
        inside = dataset.load(index)[1] == class_id
        outline = np.count_nonzero(inside[1:] != inside[:-1])
        outline += np.count_nonzero(inside[:, 1:] != inside[:, :-1])
        widths.append(2 * int(inside.sum()) / max(int(outline), 1))
    return float(np.median(widths))
