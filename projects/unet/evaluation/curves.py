"""Training curves: from Detectron2's metrics.json to coordinates for the report's charts."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

WIDTH, HEIGHT = 300, 150
_MAX_POINTS = 300


@dataclass
class Chart:
    """Lines and ticks in a WIDTH x HEIGHT box whose origin is at the top left."""

    title: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    level: float | None  # Where to draw the score of the model at hand.


def training_charts(metrics_file: Path, mean_iou: float) -> list[Chart]:
    history = read_history(metrics_file) if metrics_file.is_file() else {}
    validation = {
        key.removesuffix("sem_seg/mIoU").rstrip("/") or "validation": key
        for key in history
        if key.endswith("sem_seg/mIoU")
    }
    wanted = {
        "Loss": {"training": "total_loss"},
        "mIoU": {"training": "train_mIoU", **validation},
        "Learning rate": {"rate": "lr"},
    }
    return [
        _chart(title, series, mean_iou if title == "mIoU" else None)
        for title, keys in wanted.items()
        if (series := {label: history[key] for label, key in keys.items() if history.get(key)})
    ]


def read_history(metrics_file: Path) -> dict[str, dict[int, float]]:
    """Each key's finite values by iteration. Where a resumed run repeats steps, the later holds."""
    history: dict[str, dict[int, float]] = defaultdict(dict)
    for line in metrics_file.read_text(errors="replace").splitlines():
        try:
            row = json.loads(line)
        except json.JSONDecodeError:
            continue  # A killed run leaves half a line.
        for key, value in row.items():
            if isinstance(value, int | float) and math.isfinite(value):
                history[key][row["iteration"]] = value
    return history


def _chart(title: str, series: dict[str, dict[int, float]], level: float | None) -> Chart:
    points = {label: _thinned(np.array(sorted(values.items()))) for label, values in series.items()}
    last, highest = np.concatenate([*points.values()]).max(0)
    x_ticks, y_ticks = _round_ticks(last), _round_ticks(max(highest, level or 0))

    def place(x: float, y: float) -> tuple[float, float]:
        return round(WIDTH * x / x_ticks[-1], 1), round(HEIGHT * (1 - y / y_ticks[-1]), 1)

    return Chart(
        title,
        {label: [place(x, y) for x, y in line] for label, line in points.items()},
        [(place(x, 0)[0], f"{x:,.10g}") for x in x_ticks],
        [(place(0, y)[1], f"{y:g}") for y in y_ticks],
        None if level is None else place(0, level)[1],
    )


def _thinned(points: np.ndarray) -> np.ndarray:
    """At most _MAX_POINTS rows of (iteration, value), each the mean of its neighbours."""
    groups = np.array_split(points, min(len(points), _MAX_POINTS))
    return np.array([group.mean(0) for group in groups])


def _round_ticks(top: float) -> list[float]:
    """Up to six round values, from 0 to `top` or just past it."""
    top = top if top > 0 else 1
    power = 10 ** math.floor(math.log10(top / 5))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if 5 * factor * power >= top)
    return [step * index for index in range(math.ceil(top / step) + 1)]
