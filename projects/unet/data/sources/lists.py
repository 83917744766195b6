"""List files: one name a line, or an image and its mask."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...errors import UserError
from ...io.files import read_text
from ...io.images import IMAGE_SUFFIXES, is_image
from ..problems import Problems
from .description import Description
from .listing import MASK, ROLES, Listing, Sample, fold, new_sample, read_place, split_name
from .raw_labels import MaskFile

LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_LIST_FOLDER = re.compile(r"|splits?|lists?|(.*/)?imagesets(/segmentation)?")
_SEPARATOR = re.compile(r"\s*[,;\t]\s*|\s+")


class FileFinder:
    """Finds a file by the end of a path, whose start may be another machine's."""

    def __init__(self, names: list[str]) -> None:
        self._by_name = defaultdict(list)
        self._folders = set()
        for name in names:
            *folders, base = fold(name).split("/")
            self._folders.update(folders)
            for spelling in (base, base.rpartition(".")[0]):
                self._by_name[spelling].append((folders[::-1], name))

    def find(self, written: str, split: str = "") -> list[str]:
        """The files that match best. Among equals, those of `split` are preferred."""
        *folders, base = fold(written.strip().strip('"')).replace("\\", "/").split("/")
        found = self._best(base, folders, split)
        if not found and is_image(base):  # Saved again in another format
            return self._best(base.rpartition(".")[0], folders, split)
        return found

    def _best(self, base: str, folders: list[str], split: str) -> list[str]:
        scores = {}
        for own, name in self._by_name.get(base, []):
            same = [a == b for a, b in zip(own, reversed(folders), strict=False)]
            shared = [*same, False].index(False)
            # A folder that exists here rules out namesakes in the others.
            if shared == len(same) or folders[-1 - shared] not in self._folders or shared > 1:
                scores[name] = shared, read_place(name.rpartition("/")[0]).split == split
        best = max(scores.values(), default=None)
        return [name for name, score in scores.items() if score == best]


def find_lists(description: Description, files: list[str]) -> dict[str, list[str]]:
    if description.splits:
        declared = {
            split_name(split): [entry for entry in entries if entry.lower().endswith(LIST_SUFFIXES)]
            for split, entries in description.splits.items()
        }
        return {split: entries for split, entries in declared.items() if entries}
    lists = defaultdict(list)
    for name in files:
        folder, _, base = name.lower().rpartition("/")
        if base.endswith(LIST_SUFFIXES) and _LIST_FOLDER.fullmatch(folder):
            place = read_place(base.rpartition(".")[0])
            if place.split and not place.rest and place.role != MASK:
                lists[place.split].append(name)
    return lists


class _ListReader:
    """Turns a list's lines into samples, or raises LookupError with the reason."""

    def __init__(self, listing: Listing, description: Description, files: list[str]) -> None:
        self._description = description
        self._paired = {sample.name: sample for sample in listing.samples}
        self._masks = {sample.labels.path for sample in listing.samples}
        self._images = FileFinder([sample.name for sample in listing.samples + listing.unlabelled])
        self._pictures = FileFinder([name for name in files if is_image(name)])

    def sample(self, line: str, split: str) -> Sample:
        cells = [cell for cell in re.split(r'\s*"?[,;\t]\s*"?|^"|"$', line) if is_image(cell)]
        halves = [(line[: gap.start()], line[gap.end() :]) for gap in _SEPARATOR.finditer(line)]
        for first, second in [(cells[0], cells[1])] if len(cells) == 2 else halves:
            if sample := self._pair(first, second, split):
                return sample
        # A pair whose image is missing must not pass for the name of its mask.
        is_pair = any(all(is_image(half.strip('"')) for half in both) for both in halves)
        found = [] if is_pair or len(cells) > 1 else self._images.find(line, split)
        if not found and len(cells) == 1 and not is_pair:  # Among other columns
            found = self._images.find(cells[0], split)
        if len(found) != 1:
            raise LookupError(f"could be {' or '.join(found)}" if found else "was not found")
        if found[0] not in self._paired:
            raise LookupError("has no labels")
        return self._paired[found[0]]

    def _pair(self, first: str, second: str, split: str) -> Sample | None:
        root = self._description.root
        image, mask = self._pictures.find(first, split), self._pictures.find(second, split)
        if len(image) > 1 or len(mask) > 1:  # Bare names: the folders tell the two apart.
            image = self._images.find(first, split)
            mask = [name for name in mask if f"{root}/{name}" in self._masks]
        if len(image) != 1 or len(mask) != 1 or image == mask:
            return None
        if f"{root}/{image[0]}" in self._masks and mask[0] in self._paired:
            image, mask = mask, image
        paired = self._paired.get(image[0])
        if paired and paired.labels.path == f"{root}/{mask[0]}":  # With any further masks
            return paired
        return new_sample(self._description, image[0], MaskFile(f"{root}/{mask[0]}"))

    def read(self, path: Path, split: str, errors: list[str]) -> Iterator[Sample]:
        lines = (line.strip().strip(",;") for line in read_text(path).splitlines())
        rows = [(number, line) for number, line in enumerate(lines, 1) if line and line[0] != "#"]
        if rows and _is_header(rows[0][1]) and not self._images.find(rows[0][1]):
            del rows[0]
        if not rows:
            raise UserError(f"{path}: lists no images")
        for number, line in rows:
            try:
                yield replace(self.sample(line, split), split=split)
            except LookupError as error:
                errors.append(f"{path}:{number}: `{line}` {error}")


def apply_lists(listing: Listing, description: Description, files: list[str]) -> None:
    """Make each listed split exactly what its list files say."""
    lists = find_lists(description, files)
    if not lists:
        return
    reader, listed = _ListReader(listing, description, files), {}
    for split, names in lists.items():
        problems = listing.problems[split] = Problems()
        for name in names:
            with problems.collect():
                for sample in reader.read(description.root / name, split, problems.errors):
                    listed[split, sample.name] = sample

    used = {name for _, name in listed}
    others = [s for s in listing.samples if s.name not in used]
    kept = [s for s in others if s.split and s.split not in lists]
    if lost := [s.image for s in others if not s.split or s.split in lists]:
        warning = f"{lost[0]}: is in no list file; {len(lost)} such image(s) are left out"
        listing.of("train").warnings.append(warning)
    listing.samples = [*listed.values(), *kept]
    listing.unlabelled = [s for s in listing.unlabelled if s.split and s.split not in lists]
    listing.problems.pop("", None)
    listing.layout += ", with list files"


def _is_header(line: str) -> bool:
    words = set(re.findall(r"[^\W_]+", line.lower()))
    is_file = any(suffix[1:] in words for suffix in IMAGE_SUFFIXES) or re.search(r"\d", line)
    return not is_file and bool(words & {*ROLES, "path", "file", "filename", "name", "id"})
