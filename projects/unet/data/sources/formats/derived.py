"""Labels made from others: several masks joined, or a mask brought to its image's size."""

from dataclasses import dataclass, replace

import numpy as np

from ....errors import UserError
from ..raw_labels import Labels, MaskFile, RawLabels, encode_runs


@dataclass(frozen=True, slots=True)
class JoinedMasks:
    """Masks that each mark some of an image's objects. In an overlap, the higher value wins."""

    paths: tuple[str, ...]

    @property
    def path(self) -> str:
        return self.paths[0]

    def read(self, height: int, width: int) -> RawLabels:
        joined = MaskFile(self.path).read(height, width)
        plane = joined.values[joined.plane()]
        colors = dict(zip(joined.values, joined.colors, strict=True))
        for path in self.paths[1:]:
            part = MaskFile(path).read(height, width)
            values = part.values[part.plane()]
            alike = (part.shape, part.kind) == (joined.shape, joined.kind)
            if not alike or np.logical_and(plane, values).mean() > 0.5:
                raise UserError(
                    f"{path}: cannot be joined with {self.path}. They need one size, one colour "
                    "mode and a ground of 0; merge them, or remove one"
                )
            plane = np.maximum(plane, values)
            colors = dict(zip(part.values, part.colors, strict=True)) | colors
            joined.lossy |= part.lossy
        values, codes, lengths = encode_runs(plane)
        shown = np.array([colors[value] for value in values])
        return replace(joined, values=values, colors=shown, codes=codes, lengths=lengths)


def same_proportions(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Whether one (height, width) is the other scaled, and rounded to whole pixels."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


@dataclass(frozen=True, slots=True)
class ResizedLabels:
    """Each pixel takes the nearest label. Labels of other proportions keep their size."""

    labels: Labels

    @property
    def path(self) -> str:
        return self.labels.path

    @property
    def paths(self) -> tuple[str, ...]:
        return getattr(self.labels, "paths", (self.path,))

    def read(self, height: int, width: int) -> RawLabels:
        raw, size = self.labels.read(height, width), (height, width)
        if raw.shape == size or not same_proportions(raw.shape, size):
            return raw
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in zip(raw.shape, size, strict=True)
        )
        geo = raw.geo
        if geo:
            steps = [raw.shape[1] / width, raw.shape[0] / height, 1] * 2
            geo = replace(geo, transform=tuple(np.multiply(geo.transform, steps).tolist()))
        return replace(raw, geo=geo).with_plane(raw.plane()[rows[:, None], columns])
