from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .race import Clock, Options, Timing, timed

# Columns that are no peers: they do part of the work only, or are the product's other ways.
_BOUNDS = ("step alone", "bare decoding", "second start", "float file", "checkpoint")


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(["", *columns])
    print("|---" * (len(columns) + 1) + "|")


def print_row(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


class Table:
    """A row for each kind of work, and a column for each contender. The product's is `unet`."""

    def __init__(
        self, title: str, names: Sequence[str], options: Options, compares_labels: bool = False
    ) -> None:
        self.names, self._seconds = options.chosen_contenders(names), options.seconds
        last = ["Lead", *(["Labels as in fp32"] if compares_labels else [])]
        print_header(f"{title} (seconds to the first result, peak GB)", [*self.names, *last])

    def race(
        self,
        row: str,
        contenders: Mapping[str, Callable[[Clock], None]],
        batch: int = 0,
        expected: np.ndarray | None = None,
    ) -> None:
        """Show images a second if a step is a `batch`, and else seconds."""
        seconds = self._seconds * (3 if batch else 1)  # Steps are long, and loaders work in bursts.
        timings = {n: timed(contenders[n], seconds) for n in self.names if n in contenders}
        cells = [_cell(timings[name], batch) if name in timings else "" for name in self.names]
        peers = [t.seconds for name, t in timings.items() if name not in ("unet", *_BOUNDS)]
        ours = timings.get("unet")
        cells.append(f"{min(peers) / ours.seconds:.2f}×" if ours and peers else "")
        if expected is not None:
            shares = [(timing.result == expected).mean() for timing in timings.values()]
            cells.append(f"{min(shares, default=np.nan):.2%}")
        print_row([row, *cells])


def _cell(timing: Timing, batch: int) -> str:
    value = batch / timing.seconds if batch else timing.seconds
    steady = f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    return f"{steady} ({timing.first:.1f}, {timing.peak / 1e9:.1f})"
