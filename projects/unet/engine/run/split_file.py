"""split.yaml: which images a run trains on, and which it scores."""

import json
from collections.abc import Iterable

from ...checkpoint.folder import RunFolder
from ...data.dataset import Data
from ...io.sealed import replaceable_path, write_sealed

_KIND = "split"


def write_split(data: Data, folder: RunFolder) -> None:
    lines = ["# A record of the run's images. To choose them, use `splits:` in a description.\n"]
    for dataset in filter(None, [data.train, *data.test]):
        role = "train" if dataset is data.train else "scored"
        lines.append(f"- name: {json.dumps(dataset.name)}\n")
        lines += _listed(role, (record["file_name"] for record in dataset.records))
        lines += _listed("left_out", dataset.left_out) if dataset.left_out else []
    if data.unlabelled:
        lines.append(f"- name: {json.dumps(data.unlabelled.name)}\n")
        lines += _listed("unlabelled", (record["file_name"] for record in data.unlabelled.records))
    write_sealed(replaceable_path(folder.path / "split.yaml", _KIND), _KIND, "".join(lines))


def _listed(key: str, files: Iterable[object]) -> list[str]:
    return [f"  {key}:\n", *(f"  - {json.dumps(str(file))}\n" for file in files)]
