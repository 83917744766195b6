"""The check that `unet check` prints and that training runs first: names in, data sets out."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import UserError
from .cache import Cache
from .census import Census
from .classes import adopt_reading, choose_colors, choose_ignore_value, describe
from .dataset import Dataset
from .description import Legend
from .duplicates import similar_pairs
from .encoding import Decision
from .info import DataInfo, LabelReading
from .labelling import Part, classify_rows, label_scan, report_unknown
from .leakage import drop_leaks
from .pixels import choose_spec, measure, report_misfits
from .problems import Problems, some
from .scan import Decoding, Scan, scan_samples
from .selection import Selection, select
from .sources import Source
from .splits import choose_validation, make_groups


@dataclass
class Data:
    info: DataInfo
    train: Dataset | None
    test: list[Dataset]
    train_parts: list[Dataset] = field(default_factory=list)  # `train`, one for each name


@dataclass(eq=False)
class Split:
    """One listed split, and what the check has found out about it so far."""

    source: Source
    scan: Scan
    reading: LabelReading = field(init=False)
    ids: np.ndarray = field(init=False)  # The class of each of the scan's rows
    made_val: np.ndarray | None = None
    labelled: tuple[Part, np.ndarray] | None = None

    @property
    def owners(self) -> np.ndarray:
        return self.scan.per_row(np.arange(len(self.scan.samples)))


Members = list[tuple[Split, np.ndarray]]


@dataclass
class Inspection:
    num_classes: int = 0
    ignore_value: int = 255
    saved: DataInfo | None = None
    bgr: bool = False
    cache: Cache = field(default_factory=Cache)
    problems: Problems = field(default_factory=Problems)
    notes: list[str] = field(default_factory=list)  # How the data is read

    def run(self, train: list[str], test: list[str], every_split: bool = False) -> Data | None:
        """Gathers every problem it can. With errors, the result is at best fit for looking at."""
        data = None
        with self.problems.collect():
            data = self._run(*select(train, test, every_split))
        self.problems.errors = list(dict.fromkeys(self.problems.errors))
        self.problems.warnings = list(dict.fromkeys(self.problems.warnings))
        return data

    def _run(self, train: list[Selection], test: list[Selection]) -> Data:
        splits = self._scan(train + test)
        info = self.saved or self._decide(list(splits.values()), train or test)
        self._read(list(splits.values()), info)

        def members(selection: Selection) -> Members:
            found = [splits[selection.source.name, name] for name in selection.splits]
            return [(split, self._side(split, selection.side)) for split in found]

        trained = [member for selection in train for member in members(selection)]
        tested = {selection.name: members(selection) for selection in test}
        if not self.saved:
            measured = trained or [member for its in tested.values() for member in its]
            mean, std, white = measure([(split.scan, used) for split, used in measured], info.image)
            info = replace(info, mean=mean, std=std, max_value=white)
        parts = [self._dataset(selection.name, members(selection), info) for selection in train]
        data = Data(info, parts[0] if parts else None, [], parts)
        if len(parts) > 1:
            data.train = self._dataset("+".join(part.name for part in parts), trained, info)
        for name, its in tested.items():
            with self.problems.collect():
                clean = drop_leaks(name, trained, its, self.cache, self.problems) if train else its
                data.test.append(self._dataset(name, clean, info))
        self._check_classes(data)
        return data

    def _scan(self, selections: list[Selection]) -> dict[tuple[str, str], Split]:
        splits = {}
        bgr = self.saved.image.bgr if self.saved else self.bgr
        for source, name in {
            (s.source.name, n): (s.source, n) for s in selections for n in s.splits
        }.values():
            for found in (source.listing.of(name), source.listing.of("")):
                self.problems.errors += found.errors
                self.problems.warnings += found.warnings
            if name == "train" and "" in source.splits:
                outside = some(sample.image for sample in source.splits[""])
                self.problems.warnings.append(f"{outside}: in no split, and so not in `train`")
            decoding = Decoding(bgr, source.description.exif == "apply")
            scan = scan_samples(source.splits[name], decoding, self.cache, self.problems)
            splits[source.name, name] = Split(source, scan)
            if turned := [scan.samples[i].image for i in np.flatnonzero(scan.facts["turned"])]:
                self.problems.warnings.append(
                    f"{some(turned)}: turned upright by an EXIF tag, as labelling tools show it; "
                    "see in the overlays of `unet check` that the labels fit"
                )
        for (source_name, name), split in splits.items():
            if not split.scan.samples:
                raise UserError(f"{source_name}: no image of {name or 'it'} can be used")
        return splits

    def _decision(self, splits: list[Split], legend: Legend, source: Source) -> Decision:
        ignore = self.ignore_value
        if legend.ignore_value not in (None, 255):
            if ignore not in (255, legend.ignore_value):
                raise UserError(
                    f"MODEL.SEM_SEG_HEAD.IGNORE_VALUE is {ignore}, but the ignore_label of "
                    f"{source.name} is {legend.ignore_value}"
                )
            ignore = legend.ignore_value or 0
        census = Census([split.scan for split in splits])
        return Decision(legend, census, source.where, self.num_classes, ignore)

    def _decide(self, splits: list[Split], leading: list[Selection]) -> DataInfo:
        """The first source that declares anything sets the classes, for all that do not."""
        source = next((s.source for s in splits if s.source.listing.legend), splits[0].source)
        legend = source.listing.legend
        alike = [
            s for s in splits if not s.source.listing.legend or s.source.listing.legend == legend
        ]
        scans = [s.scan for s in splits if any(s.source is lead.source for lead in leading)]
        spec = choose_spec(scans, self.bgr, source.description.alpha == "drop")
        decision = self._decision(alike, legend, source)
        try:
            classes = decision.decide()
        except UserError:
            for split in splits:
                report_misfits(split.scan, spec, self.problems)
            raise
        colors, ignore = choose_colors(decision, classes), choose_ignore_value(decision, classes)
        return DataInfo(spec, classes.names, colors, ignore, [], [], 255.0, classes.reading)

    def _read(self, splits: list[Split], info: DataInfo) -> None:
        if self.num_classes not in (0, info.num_classes):
            self.problems.errors.append(
                f"MODEL.SEM_SEG_HEAD.NUM_CLASSES is {self.num_classes}, but there are "
                f"{info.num_classes} classes ({some(info.class_names)}). Leave it out of the config."
            )
        if self.saved and self.ignore_value not in (255, info.ignore_value):
            self.problems.errors.append(
                f"MODEL.SEM_SEG_HEAD.IGNORE_VALUE is {self.ignore_value}, but the model was "
                f"trained with {info.ignore_value}"
            )
        for source in {split.source.name: split.source for split in splits}.values():
            own = [split for split in splits if split.source is source]
            reading = adopt_reading(self._decision(own, source.listing.legend, source), info)
            self.notes.append(
                f"{source.name} ({source.listing.layout}): {describe(reading, info.class_names)}"
            )
            for split in own:
                split.reading, split.ids = reading, classify_rows(split.scan, reading)
                report_unknown(split.scan, reading, split.ids, self.problems)
                report_misfits(split.scan, info.image, self.problems)

    def _side(self, split: Split, side: str) -> np.ndarray:
        """The indices of a made split's side, or of all samples."""
        samples, description = split.scan.samples, split.source.description
        if not side:
            return np.arange(len(samples))
        if split.made_val is None:
            groups = make_groups(samples, description, *similar_pairs([split.scan], self.cache))
            presence = np.unique((split.owners << 16 | split.ids)[split.ids >= 0])
            rows = np.stack([presence >> 16, presence & 0xFFFF], axis=1)
            names = [sample.name for sample in samples]
            split.made_val = choose_validation(names, groups, rows, description.val_share)
            self.notes.append(
                f"{split.source.name} has no validation split: {split.made_val.sum()} of "
                f"{len(samples)} images are held out, from {len(np.unique(groups))} groups"
            )
        return np.flatnonzero(split.made_val == (side == "val"))

    def _dataset(self, name: str, members: Members, info: DataInfo) -> Dataset:
        parts, anchors, pixels, first = [], [], np.zeros(info.num_classes, np.int64), 0
        for split, used in members:
            split.labelled = split.labelled or label_scan(
                split.scan, split.reading, split.ids, info, self.cache
            )
            part, points = split.labelled
            position = np.full(len(part.samples), -1, np.int32)
            position[used] = first + np.arange(len(used))
            points = np.column_stack([position[points[:, 0]], points[:, 1:]])
            rows = (position[split.owners] >= 0) & (split.ids >= 0)
            counts = np.bincount(split.ids[rows], split.scan.arrays["pixels"][rows], len(pixels))
            pixels += counts.astype(np.int64)
            parts.append((part, used))
            anchors.append(points[points[:, 0] >= 0])
            first += len(used)
        return Dataset(name, info, parts, pixels, np.concatenate(anchors))

    def _check_classes(self, data: Data) -> None:
        names = np.array(data.info.class_names)
        for dataset in filter(None, [data.train, *data.test]):
            present = names[dataset.class_pixels > 0]
            void = dataset.sizes.prod(axis=1).sum() - dataset.class_pixels.sum()
            # One class and void: a model that predicts that class everywhere would score 100.
            if len(present) < 2 and (dataset is data.train or void):
                self.problems.errors.append(
                    f"{dataset.name}: its labels hold {f'only `{present[0]}`' if len(present) else 'no class'}"
                    f"{' and void' if void else ''}, so there is nothing to learn or score"
                )
            elif len(present) < len(names):
                absent = some(names[dataset.class_pixels == 0])
                self.problems.warnings.append(f"{dataset.name}: has no pixels of {absent}")
