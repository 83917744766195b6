"""The class of each value that a split's masks hold, and the values that have none."""

import numpy as np

from ...metadata.labels import NO_DATA, UNKNOWN, VOID, LabelReading, hex_color, name_key
from ..problems import Problems, some
from ..sources.raw_labels import Kind
from ..store.scan import Scan


def classify_rows(scan: Scan, reading: LabelReading) -> np.ndarray:
    """A class id, VOID or UNKNOWN for each distinct value of each mask."""
    by_folder = reading.kind == "folders"
    folders = scan.per_row(np.array([name_key(s.folder) for s in scan.samples])) if by_folder else 0
    ids = reading.classify(scan.arrays["values"], scan.arrays["colors"], folders)
    is_empty = scan.per_row(scan.facts["kind"] == Kind.EMPTY)
    ids[is_empty & (scan.arrays["values"] != NO_DATA)] = reading.background
    return ids


def report_unknown(scan: Scan, reading: LabelReading, ids: np.ndarray, problems: Problems) -> None:
    """Name every file with a value that the reading does not cover, or would lose."""
    owners, values = scan.owners, scan.arrays["values"]
    labels = {name_key(str(name)): f"`{name}`" for name in scan.arrays["names"]}
    unknown: dict[int, list[object]] = {}
    for row in np.flatnonzero(ids == UNKNOWN).tolist():
        shown: object = labels.get(values[row], values[row])
        if reading.kind == "color":
            shown = hex_color(scan.arrays["colors"][row])
        elif reading.kind == "folders" and values[row] >= reading.threshold:
            shown = f"{values[row]} in the folder `{scan.samples[owners[row]].folder}`"
        unknown.setdefault(owners[row], []).append(shown)
    what = {"color": "colour", "names": "label"}.get(reading.kind, "value")
    for owner, found in unknown.items():
        problems.errors.append(
            f"{scan.samples[owner].labels.path}: {what} {some(found)} belongs to no class; "
            "correct it, or declare it under `classes:` or `void:` in the description"
        )
    if reading.soft and len(values):
        brightest = np.maximum.reduceat(np.where(ids == VOID, 0, values), scan.first_rows)
        for owner in np.flatnonzero((brightest > 0) & (brightest < reading.threshold)).tolist():
            path, value = scan.samples[owner].labels.path, brightest[owner]
            are_ids = value < 16 and not scan.facts["lossy"][owner]
            report = problems.errors if are_ids else problems.warnings
            report.append(
                f"{path}: its marks reach only {value}, so thresholding at half erases them"
            )
