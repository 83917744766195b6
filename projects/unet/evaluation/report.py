"""One self-contained HTML page. The template escapes every name, and the page runs no script."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..errors import UserError
from ..inference.outputs.drawing import palette
from ..io.files import write_atomically
from ..regions.matching import MIN_OVERLAP_PERCENT
from . import curves
from .findings import Findings
from .metrics import class_scores, class_warnings, overall_scores, percent
from .pictures import IGNORED_COLOR, WRONG_COLOR

_MISTAKES_LISTED, _FILES_LISTED = 10, 1000
# Past this, the table starts with the worst class, and the confusion matrix has no numbers.
_FEW_CLASSES = 24
# Fainter cells of the confusion matrix, in percent of their row, could not be seen.
_FAINTEST_CELL = 0.05


def write_report(
    path: Path,
    dataset: Dataset,
    findings: Findings,
    metrics_file: Path | str | None,
    subject: str,
    left_out: dict[str, str],
) -> None:
    import jinja2

    if not findings.images:
        raise UserError(f"There is no report for {dataset.name}: all its pixels are ignored.")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        score=lambda value, digits=1: "–" if np.isnan(value) else f"{value:.{digits}f}",
        thousands="{:,}".format,
        color=lambda rgb: "#{:02x}{:02x}{:02x}".format(*rgb),
        mistakes=_mistakes,
        basename=os.path.basename,
        class_name=findings.info.class_names.__getitem__,
    )
    matrix, info = findings.matrix, findings.info
    overall = overall_scores(matrix)
    present = np.flatnonzero(matrix.sum(0) + matrix.sum(1))
    page = templates.get_template("report.html").render(
        dataset=dataset,
        subject=subject,
        left_out=left_out,
        files_listed=_FILES_LISTED,
        findings=findings,
        names=info.class_names,
        colors=palette(info).tolist(),
        overall=overall,
        warnings=class_warnings(matrix, info.class_names),
        rows=_class_rows(findings),
        few_classes=_FEW_CLASSES,
        present=present.tolist(),
        cells=_cells(matrix[np.ix_(present, present)]),
        charts=curves.training_charts(Path(metrics_file), overall["mIoU"]) if metrics_file else [],
        plot={"width": curves.WIDTH, "height": curves.HEIGHT},
        min_overlap=MIN_OVERLAP_PERCENT,
        wrong_color=WRONG_COLOR,
        ignored_color=IGNORED_COLOR,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode(errors="replace"))  # File names need not be valid Unicode.


def _class_rows(findings: Findings) -> list[dict[str, Any]]:
    matrix = findings.matrix
    true_regions, found, false = findings.regions.T
    columns = class_scores(matrix) | {
        "id": np.arange(len(matrix)),
        "pixels": matrix.sum(1),
        "predicted": matrix.sum(0),
        "share": percent(matrix.sum(1), matrix.sum()),
        "regions": true_regions,
        "found": found,
        "found_share": percent(found, true_regions),
        "false_per_image": false / findings.images,
    }
    order = np.argsort(columns["IoU" if len(matrix) > _FEW_CLASSES else "id"], kind="stable")
    return [{key: values[k] for key, values in columns.items()} for k in order]


def _cells(matrix: np.ndarray) -> list[dict[str, Any]]:
    shares = percent(matrix, matrix.sum(1, keepdims=True))
    return [_cell(matrix, row, column) for row, column in np.argwhere(shares >= _FAINTEST_CELL)]


def _mistakes(matrix: np.ndarray) -> list[dict[str, Any]]:
    """The largest cells off the diagonal."""
    wrong = np.argwhere((matrix > 0) & ~np.eye(len(matrix), dtype=bool))
    largest = np.argsort(-matrix[wrong[:, 0], wrong[:, 1]], kind="stable")[:_MISTAKES_LISTED]
    return [_cell(matrix, row, column) for row, column in wrong[largest]]


def _cell(matrix: np.ndarray, row: int, column: int) -> dict[str, Any]:
    pixels = matrix[row, column]
    share = percent(pixels, matrix[row].sum())
    return {"row": row, "column": column, "pixels": pixels, "share": share}
