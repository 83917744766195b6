"""Ultralytics' data.yaml, which gives the splits and classes of polygons or of mask files."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from ....errors import UserError
from ....io.files import reading
from ....io.yaml_file import read_yaml
from ....metadata.labels import BACKGROUND, plain_name
from ..description import Description, Legend, as_list
from ..listing import IMAGE, ROLES, peek
from ..lists import LIST_SUFFIXES

_IGNORED = ("ignore_label", "255", "", "~", "null")


class DataYaml:
    """The file in the root that has `names`, whatever it is called."""

    def __init__(self, description: Description, files: list[str]) -> None:
        root = description.root
        paths = [root / f for f in files if "/" not in f and f.endswith((".yaml", ".yml"))]
        read = {p: read_yaml(p) for p in paths if re.search(rb"\bnames\W?\s*:", peek(p))}
        found = {path: content for path, content in read.items() if "names" in content}
        self._files, self._found = files, found
        self.path, self._content = next(iter(found.items()), (root, {}))
        self.has_names = bool(self._content.get("names"))
        self.masks_dir = str(self._content.get("masks_dir", "")).replace("\\", "/")
        self.has_masks = bool(self.masks_dir or self._content.get("label_mapping"))

    def names(self) -> dict[int, str]:
        for path, content in self._found.items():
            if any(content.get(k) != self._content.get(k) for k in ("names", "label_mapping")):
                raise UserError(f"{path}: names other classes than {self.path}; keep one of them")
        names = self._content.get("names") or []
        entries = names.items() if isinstance(names, dict) else enumerate(as_list(names))
        try:
            return dict(sorted((int(index), str(name)) for index, name in entries))
        except ValueError as error:
            raise UserError(f"{self.path}: `names` must map numbers to names") from error

    def with_splits(self, description: Description) -> Description:
        """Take the file's splits, whose paths are often another machine's."""
        splits: dict[str, str] = {}
        for split in ("train", "val", "test"):
            for entry in filter(None, as_list(self._content.get(split))):
                parts = PurePosixPath(str(entry).replace("\\", "/")).parts
                if parts and parts[-1].endswith(LIST_SUFFIXES):
                    found = [f for f in self._files if f.rpartition("/")[2] == parts[-1]][:1]
                else:
                    found = [part for part in parts if ROLES.get(part.lower()) != IMAGE][-1:]
                splits.update({name: split for name in found if name not in splits})
        by_split = {split: [n for n in splits if splits[n] == split] for split in splits.values()}
        return replace(description, splits=description.splits or by_split)

    def mask_legend(self) -> Legend:
        """A mask's value is its class id, unless `label_mapping` gives it another."""
        names: dict[int, str] = {}
        taken = set()
        for class_id, name in self.names().items():
            names[class_id] = f"{name} ({class_id})" if name in taken else name
            taken.add(name)
        if list(names) == [0] and plain_name(names[0]) != BACKGROUND:
            names = {0: BACKGROUND, 1: names[0]}  # A single name is the foreground's.
        mapping = self._mapping()
        legend = Legend(names=list(names.values()))
        if not mapping and list(names) == list(range(len(names))):
            return legend
        legend.keys, legend.encoding = {name: [] for name in legend.names}, "index"
        for value, target in ({i: i for i in names} | mapping).items():
            if target is None:
                legend.void.append(str(value))
            elif target in names:
                legend.keys[names[target]].append(str(value))
            else:
                raise UserError(f"{self.path}: `{value}: {target}` maps to no class of `names`")
        return legend

    def _mapping(self) -> dict[int, int | None]:
        mapping = self._content.get("label_mapping") or {}
        if not isinstance(mapping, dict):
            if mapping in _IGNORED:
                return {}
            raise UserError(f"{self.path}: `label_mapping` must hold `value: class id` entries")
        with reading(f"{self.path}, `label_mapping`"):
            return {int(k): None if v in _IGNORED else int(v) for k, v in mapping.items()}
