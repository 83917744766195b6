"""List files: one name a line, or an image and its mask."""

import re
from collections import defaultdict
from dataclasses import replace

from ...errors import UserError
from ..description import Description, read_text
from ..images import is_image
from ..masks import MaskFile
from .listing import ROLES, Listing, Sample, fold, new_sample, read_place, split_name

LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_LIST_FOLDER = re.compile(r"|splits?|lists?|(.*/)?imagesets(/segmentation)?")
_SEPARATOR = re.compile(r"\s*[,;\t]\s*|\s+")


class Finder:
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
            if place.split and not place.rest and place.role != "mask":
                lists[place.split].append(name)
    return lists


def apply_lists(listing: Listing, description: Description, files: list[str]) -> None:
    """Make each listed split exactly what its list files say."""
    lists = find_lists(description, files)
    if not lists:
        return
    paired = {sample.name: sample for sample in listing.samples}
    unlabelled = {sample.name: sample for sample in listing.unlabelled}
    images, pictures = Finder([*paired, *unlabelled]), Finder([f for f in files if is_image(f)])
    listed: dict[tuple[str, str], Sample] = {}

    def sample_of(line: str, split: str) -> Sample:
        for gap in _SEPARATOR.finditer(line):
            image = pictures.find(line[: gap.start()], split)
            mask = image and pictures.find(line[gap.end() :], split)
            if len(image) > 1 or len(mask) > 1:  # Bare names: the folders tell the two apart.
                image = images.find(line[: gap.start()], split)
                mask = [name for name in mask if name not in paired and name not in unlabelled]
            if len(image) == len(mask) == 1 and image != mask:
                return new_sample(description, image[0], MaskFile(f"{description.root}/{mask[0]}"))
        # A pair whose image is missing must not pass for the name of its mask.
        is_pair = any(is_image(line[: gap.start()].strip('"')) for gap in _SEPARATOR.finditer(line))
        found = [] if is_pair else images.find(line, split)
        if len(found) != 1:
            raise LookupError(f"could be {' or '.join(found)}" if found else "was not found")
        if found[0] not in paired:
            raise LookupError("has no labels")
        return paired[found[0]]

    for split, names in lists.items():
        listing.problems.pop(split, None)
        for path in (description.root / name for name in names):
            with listing.of(split).collect():
                lines = [line.strip().strip(",;") for line in read_text(path).splitlines()]
                rows = [(n, line) for n, line in enumerate(lines, 1) if line and line[0] != "#"]
                if not rows:
                    raise UserError(f"{path}: lists no images")
                for number, line in rows:
                    try:
                        sample = sample_of(line, split)
                        listed[split, sample.name] = replace(sample, split=split)
                    except LookupError as error:
                        if number != rows[0][0] or not _is_header(line):
                            listing.of(split).errors.append(f"{path}:{number}: `{line}` {error}")

    used = {name for _, name in listed}
    others = [s for s in listing.samples if s.name not in used]
    kept = [s for s in others if s.split and s.split not in lists]
    if len(others) > len(kept):
        example = next(s.image for s in others if not s.split or s.split in lists)
        listing.of("train").warnings.append(
            f"{example}: is in no list file; {len(others) - len(kept)} such image(s) are left out"
        )
    listing.samples = [*listed.values(), *kept]
    listing.unlabelled = [s for s in listing.unlabelled if s.split and s.split not in lists]
    listing.problems.pop("", None)
    listing.layout += ", with list files"


def _is_header(line: str) -> bool:
    words = re.findall(r"[^\W_]+", line.lower())
    return all(
        word in ROLES or word in ("path", "file", "filename", "name", "id") for word in words
    )
