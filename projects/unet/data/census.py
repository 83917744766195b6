"""What the masks of a whole data set hold, taken together."""

import functools

import numpy as np

from .label_reading import NO_DATA
from .masks import Kind
from .scan import Scan


class Census:
    def __init__(self, scans: list[Scan]) -> None:
        self._samples = [sample for scan in scans for sample in scan.samples]
        facts = np.concatenate([scan.facts for scan in scans])
        owners = np.repeat(np.arange(len(facts), dtype=np.int32), facts["rows"])
        labelled = facts["kind"][owners] != Kind.EMPTY
        labelled &= np.concatenate([scan.arrays["values"] for scan in scans]) != NO_DATA

        def rows(name: str) -> np.ndarray:
            return np.concatenate([scan.arrays[name] for scan in scans])[labelled]

        self._owners = owners[labelled]
        self._kinds = facts["kind"][self._owners]
        self._values, self._colors = rows("values"), rows("colors")
        self._pixels, self._solid = rows("pixels"), rows("solid")
        self.kinds = {Kind(kind) for kind in np.unique(self._kinds)}
        self.values: list[int] = np.unique(self._values).tolist()
        self.colors: list[int] = np.unique(self._colors).tolist()
        self.names = sorted({str(name) for scan in scans for name in scan.arrays["names"]})
        self.lossy_files = [self._samples[i].labels.path for i in np.flatnonzero(facts["lossy"])]
        self.white = 65535 if self.values and self.values[-1] > 255 else 255

    def file_with(self, value: int) -> str:
        return self._samples[self._owners[np.argmax(self._values == value)]].labels.path

    @property
    def mixes_one_and_white(self) -> bool:
        """Whether some masks mark with 1 and others with 255, and none with both."""
        zero, one, white = (set(self._owners[self._values == v].tolist()) for v in (0, 1, 255))
        return bool(one and zero & white and not one & white)

    @property
    def grey_id(self) -> int:
        """A value of the grey masks that is too dark to be meant as a colour, or 0."""
        values = self._values[(self._kinds == Kind.GREY) & (self._values < 16)]
        return int(values.max(initial=0))

    @property
    def like_photographs(self) -> bool:
        return len(self.values) > 64 and self._solid.sum() < 0.25 * self._pixels.sum()

    @functools.cached_property
    def stray_colors(self) -> set[int]:
        """The colours that fill no patch anywhere, if most are such: blends along soft edges."""
        stray = set(self.colors) - set(np.unique(self._colors[self._solid > 0]).tolist())
        rare = self._pixels[np.isin(self._colors, list(stray))].sum() < 0.5 * self._pixels.sum()
        return stray if rare and len(stray) > max(2, len(self.colors) / 2) else set()

    def marked_folders(self, threshold: int) -> list[str]:
        """The folders in which some mask has a foreground."""
        owners = np.unique(self._owners[self._values >= threshold])
        return sorted({self._samples[owner].folder for owner in owners.tolist()})

    @functools.cached_property
    def palette(self) -> list[tuple[int, int]]:
        """The distinct (index, packed colour) of the palette masks."""
        rows = self._kinds == Kind.PALETTE
        pairs = np.unique(self._values[rows] << 24 | self._colors[rows]).tolist()
        return [(pair >> 24, pair & 0xFFFFFF) for pair in pairs]

    @property
    def palettes_disagree(self) -> bool:
        """Whether reading indices and reading colours would group the pixels differently."""
        greys = set(np.unique(self._values[self._kinds == Kind.GREY]).tolist())
        shown_as_another_grey = any(
            color and color % 0x010101 == 0 and color & 255 in greys - {index}
            for index, color in self.palette
        )
        return shown_as_another_grey or len(dict(self.palette)) < len(self.palette)

    @functools.cached_property
    def soft(self) -> bool:
        """Whether these are black and white masks with blurred or JPEG-damaged edges."""
        if not self.values or self.kinds - {Kind.GREY, Kind.PALETTE} or self.values[0] < 0:
            return False
        levels = self._values * 255 // self.white
        between = (levels >= 16) & (levels < 240)
        edge_pixels = self._pixels[between].sum()
        on_both_sides = len(self.values) > 4 and len(np.unique(levels[between] >= 128)) == 2
        # JPEG leaves no flat patch in a small grey region, but its ringing never gets this far.
        greys = self._pixels[(levels >= 56) & (levels < 200)].sum()
        if self.lossy_files and greys > 0.15 * self._pixels[levels >= 56].sum():
            return False
        return bool(
            levels.max() >= 240
            and (on_both_sides or self.lossy_files)
            and edge_pixels <= 0.5 * self._pixels.sum()
            and self._solid[between].sum() <= 0.02 * edge_pixels
        )
