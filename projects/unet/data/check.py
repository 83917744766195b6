"""From names to data sets, in six stages. `unet check` prints what they find."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ..errors import UserError
from ..metadata.fingerprints import History
from ..metadata.info import DataInfo
from .classes.stage import read_labels
from .dataset import Data, Dataset
from .problems import Problems, some
from .sources.requests import Request, find_requests
from .splitting.hold_out import side_of
from .splitting.leaks import drop_leaks, leak_warnings
from .splitting.unlabelled import open_unlabelled
from .store.cache import Cache
from .store.split import Split, Subsets, Wanted, decode_split, fingerprints_of
from .store.statistics import measure_pixels, report_outliers

_NO_DATA_ADVICE = ". If no-data has taken the rest, add `no_data: none` to the description"
Splits = dict[tuple[str, str], Split]  # By the names of the source and the split


def check_data(
    train_names: list[str],
    test_names: list[str],
    wanted: Wanted,
    cache: Cache,
    every_split: bool = False,
) -> tuple[Data | None, Problems]:
    """Gathers every problem it can. With errors, the data is at best fit for looking at."""
    data, problems = None, Problems()
    trained_on = wanted.saved.trained_on if wanted.saved else []
    with problems.collect():
        train, test = find_requests(train_names, test_names, trained_on, every_split)  # sources/
        check = _Check(train, test, wanted, cache, problems)
        splits = check.decode()  # store/
        info = check.read_labels(splits)  # classes/
        subsets = check.split(splits)  # splitting/
        info, mean = check.measure(subsets, info)
        data = check.assemble(subsets, info, mean)
        if wanted.unlabelled and train:
            check.add_unlabelled(data, subsets)
    problems.drop_repeats()
    return data, problems


@dataclass
class _Check:
    """The stages, with what they all share."""

    train: list[Request]
    test: list[Request]
    wanted: Wanted
    cache: Cache
    problems: Problems

    def decode(self) -> Splits:
        sources = {(r.source.name, n): r.source for r in self.train + self.test for n in r.splits}
        splits = {
            key: decode_split(source, key[1], self.wanted, self.cache, self.problems)
            for key, source in sources.items()
        }
        for (source_name, name), split in splits.items():
            if not split.scan.samples:
                raise UserError(f"{source_name}: no image of {name or 'it'} can be used")
        return splits

    def read_labels(self, splits: Splits) -> DataInfo:
        leading = [request.source for request in self.train or self.test]
        return read_labels(list(splits.values()), leading, self.wanted, self.problems)

    def split(self, splits: Splits) -> dict[str, Subsets]:
        subsets, history, cache = {}, self.wanted.history, self.cache
        for request in self.train + self.test:
            own = [splits[request.source.name, name] for name in request.splits]
            subsets[request.name] = [(s, side_of(s, request.side, history, cache)) for s in own]
            if request.side == "val":
                held, total = len(subsets[request.name][0][1]), len(own[0].scan.samples)
                self.problems.notes.append(
                    f"{request.source.name} has no validation split: "
                    f"{held} of {total} images are held out"
                )
        return subsets

    def measure(self, subsets: dict[str, Subsets], info: DataInfo) -> tuple[DataInfo, list[float]]:
        """`info`, with the training images' statistics if the model is new; and their mean."""
        train, test, wanted = self.train, self.test, self.wanted
        scans = [(s.scan, used) for r in train or test[:1] for s, used in subsets[r.name]]
        measured = measure_pixels(scans, info)
        if not wanted.saved:
            info = replace(measured, trained_on=[request.source.root for request in train])
        for request in train + test if wanted.saved else [r for r in test if not r.side]:
            for split, used in subsets[request.name]:
                new = ~(wanted.history or History()).knows(split.fingerprints[used])
                report_outliers(split.scan, used[new], info, self.problems)
        return info, measured.mean

    def assemble(self, subsets: dict[str, Subsets], info: DataInfo, mean: list[float]) -> Data:
        cache, ancestry = self.cache, self.wanted.history
        trained = [subset for request in self.train for subset in subsets[request.name]]
        history = (ancestry or History()).extended(trained=fingerprints_of(trained))
        parts = [Dataset(r.name, subsets[r.name], info, cache) for r in self.train]
        data = Data(info, parts[0] if parts else None, [], parts, history, ancestry, mean)
        if len(parts) > 1:
            data.train = Dataset("+".join(part.name for part in parts), trained, info, cache)
        for name in (request.name for request in self.test):
            with self.problems.collect():
                clean, left_out, alike = drop_leaks(name, trained, subsets[name], history, cache)
                self.problems.warnings += leak_warnings(name, left_out, alike)
                dataset = Dataset(name, clean, info, cache)
                dataset.left_out, dataset.near_duplicates = left_out, alike
                data.test.append(dataset)
                data.history = data.history.extended(held_out=fingerprints_of(subsets[name]))
        _check_classes(data, self.problems)
        return data

    def add_unlabelled(self, data: Data, subsets: dict[str, Subsets]) -> None:
        folder, cache = self.wanted.unlabelled, self.cache
        trained, tested = (
            [subset for request in side for subset in subsets[request.name]]
            for side in (self.train, self.test)
        )
        kept = open_unlabelled(
            folder, trained, tested, data.history, data.info, cache, self.problems
        )
        data.unlabelled = Dataset(folder, kept, data.info, cache)
        data.history = data.history.extended(trained=fingerprints_of(kept))


def _check_classes(data: Data, problems: Problems) -> None:
    names = np.array(data.info.class_names)
    spellings = Counter(name.casefold() for name in names)
    if twins := [name for name in names if spellings[name.casefold()] > 1]:
        problems.warnings.append(
            f"{some(twins)}: these classes differ only in case; `classes:` can merge them"
        )
    for dataset in filter(None, [data.train, *data.test]):
        present = names[dataset.class_pixels > 0]
        # With one class, a model that predicts it everywhere would score 100.
        if len(present) < (2 if dataset is data.train else 1):
            held = f"only `{present[0]}`" if len(present) else "no class"
            problems.errors.append(
                f"{dataset.name}: apart from void, its labels hold {held}, so there is "
                "nothing to learn or score" + _NO_DATA_ADVICE * dataset.has_no_data
            )
        elif len(present) < len(names):
            absent = some(names[dataset.class_pixels == 0])
            problems.warnings.append(f"{dataset.name}: has no pixels of {absent}")
