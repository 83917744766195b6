"""What the masks of a whole data set hold, taken together."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ...metadata.labels import NAN, NO_DATA, Color, default_color, pack_color
from ..sources.raw_labels import Kind
from ..store.scan import Scan

_SPECK = 10  # Pixels in a whole data set: fewer are a slip of the brush, not a class.


@dataclass
class Tally:
    """The V distinct values, or colours, of all masks."""

    keys: np.ndarray
    pixels: np.ndarray
    solid: np.ndarray  # Pixels in flat patches

    @property
    def specks(self) -> np.ndarray:
        return self.pixels < _SPECK

    @property
    def filling(self) -> np.ndarray:
        """V booleans: the key fills a flat patch somewhere, and is no speck."""
        return (self.solid > 0) & ~self.specks

    @property
    def blended(self) -> bool:
        """Whether most keys fill no patch anywhere, like the blends along soft edges."""
        thin = self.solid == 0
        rare = self.pixels[thin].sum() < 0.5 * self.pixels.sum()
        return bool(rare and thin.sum() > max(2, len(thin) / 2))


class MaskSummary:
    """A "row" is one distinct value of one mask."""

    def __init__(self, scans: list[Scan], without: Collection[int] = ()) -> None:
        self.scans = scans
        self.samples = [sample for scan in scans for sample in scan.samples]
        facts = np.concatenate([scan.facts for scan in scans])
        owners = np.repeat(np.arange(len(facts), dtype=np.int32), facts["rows"])
        values = np.concatenate([scan.arrays["values"] for scan in scans])
        labelled = (facts["kind"][owners] != Kind.EMPTY) & ~np.isin(values, [NO_DATA, *without])

        def rows(name: str) -> np.ndarray:
            return np.concatenate([scan.arrays[name] for scan in scans])[labelled]

        self._owners = owners[labelled]
        self._kinds = facts["kind"][self._owners]
        self._values, self._colors = rows("values"), rows("colors")
        self._pixels, self._solid = rows("pixels"), rows("solid")
        self._tagged = (self._values == facts["mask_no_data"][self._owners]) | (self._values == NAN)
        self.kinds = {Kind(kind) for kind in np.unique(self._kinds)}
        self.values: list[int] = np.unique(self._values).tolist()
        self.colors: list[int] = np.unique(self._colors).tolist()
        self.names = sorted({str(name) for scan in scans for name in scan.arrays["names"]})
        self.lossy_files = [self.samples[i].labels.path for i in np.flatnonzero(facts["lossy"])]
        self.white = 65535 if self.values and self.values[-1] > 255 else 255

    def _keys(self, kind: str) -> np.ndarray:
        return self._colors if kind == "color" else self._values

    def file_with(self, key: int, kind: str = "index") -> str:
        return self.samples[self._owners[np.argmax(self._keys(kind) == key)]].labels.path

    def tally(self, kind: str, void: Collection[int] = ()) -> Tally:
        rows = ~np.isin(self._keys(kind), list(void))
        keys, at = np.unique(self._keys(kind)[rows], return_inverse=True)
        return Tally(keys, np.bincount(at, self._pixels[rows]), np.bincount(at, self._solid[rows]))

    def marks(self, kind: str, void: Collection[int] = ()) -> tuple[np.ndarray, ...]:
        """Of each row but 0 and void: its sample, its key, and its share of the mask."""
        rows = ~np.isin(self._keys(kind), [0, *void])
        shares = self._pixels / np.bincount(self._owners, self._pixels)[self._owners]
        return self._owners[rows], self._keys(kind)[rows], shares[rows]

    @functools.cached_property
    def tagged(self) -> dict[int, int]:
        """Value -> colour, of the pixels that their own file calls no-data."""
        values, colors = self._values[self._tagged].tolist(), self._colors[self._tagged].tolist()
        return dict(zip(values, colors, strict=True))

    def is_always_tagged(self, value: int) -> bool:
        return bool(self._tagged[self._values == value].all())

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

    def marked_folders(self, threshold: int) -> list[str]:
        """The folders in which some mask has a foreground."""
        owners = np.unique(self._owners[self._values >= threshold])
        return sorted({self.samples[owner].folder for owner in owners.tolist()})

    def _pairs(self, rows: np.ndarray) -> list[tuple[int, int]]:
        pairs = np.unique(self._values[rows] << 24 | self._colors[rows]).tolist()
        return [(pair >> 24, pair & 0xFFFFFF) for pair in pairs]

    @functools.cached_property
    def palette(self) -> list[tuple[int, int]]:
        """The distinct (index, packed colour) of the palette masks."""
        return self._pairs(self._kinds == Kind.PALETTE)

    def palettes_disagree(self, class_colors: Collection[Color]) -> bool:
        """Whether reading indices and reading colours would group the pixels differently.

        Predicted masks show their indices in the class or default colours: no disagreement.
        """
        display = set(map(pack_color, [*class_colors, *map(default_color, range(256))]))
        recolored = (self._kinds == Kind.PALETTE) & (self._colors != self._values * 0x010101)
        rows = np.isin(self._owners, self._owners[recolored])
        greys, pairs = set(np.unique(self._values[~rows]).tolist()), self._pairs(rows)
        shown = [(index, color) for index, color in pairs if color and color in display]
        if len(shown) == len(dict(shown)) == len({color for _, color in shown}):
            pairs = [pair for pair in pairs if pair not in shown]
        shown_as_another_grey = any(
            color and color % 0x010101 == 0 and color & 255 in greys and color & 255 != index
            for index, color in pairs
        )
        return shown_as_another_grey or len(dict(pairs)) < len(pairs)

    @functools.cached_property
    def top(self) -> int:
        """The foreground's value, if the masks have one. Resampling can overshoot it."""
        if self.values and self._is_soft(self.white):
            return self.white
        tally = self.tally("index")
        highest = int(tally.keys.max(initial=1))
        flat = tally.solid * (tally.keys > 0.75 * highest)
        top = int(tally.keys[flat.argmax()]) if flat.any() else highest
        return self.white if top * 255 // self.white >= 240 else top

    @functools.cached_property
    def soft(self) -> bool:
        """Whether these are two-valued masks with blurred or JPEG-damaged edges."""
        if not self.values or self.kinds - {Kind.GREY, Kind.PALETTE} or self.values[0] < 0:
            return False
        if self.top == self.white:
            return self._is_soft(self.white)
        # Below white, the values might be ids: it takes a ramp that ends in a plateau.
        plateau = self._pixels[self._values * 16 >= self.top * 15].sum()
        has_plateau = plateau >= 0.2 * self._pixels[self._values * 16 >= self.top].sum()
        is_ramp = len(self.values) > 8 and not self.lossy_files
        return bool(is_ramp and has_plateau and self._is_soft(self.top))

    def _is_soft(self, top: int) -> bool:
        levels = self._values * 255 // top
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
