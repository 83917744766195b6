"""Decides the channels and depth of a data set's images, and measures their normalisation."""

import statistics
from collections import Counter
from dataclasses import replace

import numpy as np

from ...errors import UserError
from ...io.images import ImageSpec, conform_image
from ...io.raster import HUGE
from ...metadata.info import DataInfo
from ...metadata.levels import Levels, require_in_range
from ...metadata.model_input import LARGEST_ZOOM, pixel_zoom
from ..problems import Problems
from .scan import DTYPES, Scan


def choose_spec(scans: list[Scan], bgr: bool, drop_alpha: bool) -> ImageSpec:
    """The commonest depth and channels. Grey joins colour, and an alpha that is never used goes."""
    facts = np.concatenate([scan.facts for scan in scans])
    channels = facts["channels"]
    has_alpha = np.isin(channels, (2, 4))
    if drop_alpha or facts["opaque"][has_alpha].all():
        channels = channels - has_alpha
    counts = Counter(channels.tolist())
    if 3 in counts:
        counts[3] += counts.pop(1, 0)
    dtype = DTYPES[np.bincount(facts["dtype"]).argmax()]
    return ImageSpec(counts.most_common(1)[0][0], dtype, bgr, drop_alpha)


def report_misfits(scan: Scan, spec: ImageSpec, problems: Problems) -> None:
    """Name every image that cannot be converted to `spec` with certainty."""
    facts, channels = scan.facts, scan.facts["channels"]
    has_alpha = np.isin(channels, (2, 4)) & (spec.channels in (1, 3))
    plain = channels - (has_alpha & (facts["opaque"].astype(bool) | spec.drop_alpha))
    fits = (plain == spec.channels) | ((plain == 1) & (spec.channels == 3))
    for index in np.flatnonzero(~fits | (facts["dtype"] != DTYPES.index(spec.dtype))).tolist():
        try:
            conform_image(scan.image(index), spec, scan.samples[index].image)
        except UserError as error:
            transparent = plain[index] == channels[index] and has_alpha[index]
            may_be_alpha = transparent or spec.channels in (2, 4)
            advice = "; `alpha: drop` in the description drops a last channel"
            problems.errors.append(f"{error}{advice if may_be_alpha else ''}")


def measure_pixels(subsets: list[tuple[Scan, np.ndarray]], info: DataInfo) -> DataInfo:
    """`info` with the normalisation and the range of the given samples' valid pixels."""
    spec, moments = info.image, []
    for scan, used in subsets:
        first = (np.cumsum(scan.facts["channels"]) - scan.facts["channels"])[used, None]
        last = np.where(scan.facts["channels"][used] < spec.channels, 0, spec.channels - 1)[:, None]
        moments.append(scan.arrays["moments"][first + np.minimum(np.arange(spec.channels), last)])
    facts = np.concatenate([scan.facts[used] for scan, used in subsets])
    weight = facts["height"].astype(float) * facts["width"] - facts["invalid"]
    if not weight.any():
        raise UserError(f"{subsets[0][0].samples[0].image}: it and all others hold only no-data")
    means, deviations = np.concatenate(moments).transpose(2, 0, 1)
    mean = np.average(means, 0, weight)
    std = np.sqrt(np.average(deviations**2 + (means - mean) ** 2, 0, weight))
    std = np.where(std > 1e-6 * abs(mean), std, 1.0)
    info = replace(info, mean=mean.tolist(), std=std.tolist())
    if spec.dtype == "uint8":
        return info

    facts = facts[weight > 0]
    brightest, (lows, means, highs, _) = float(facts["brightest"].max()), facts["levels"].T
    if spec.dtype == "float32":
        white = max(brightest, 1.0)
    else:
        white = float(2 ** max(8, int(brightest).bit_length()) - 1)
    # Samples miss small bright objects, and one hot pixel must not widen the range without end.
    high = float(np.clip(np.median(facts["brightest"]), highs.max(), None))
    lit = highs > lows if (highs > lows).any() else np.ones(len(lows), bool)
    levels = [float(lows.min()), high, float(means[lit].min()), float(highs[lit].min())]
    tags = [tag for tag in facts["no_data"].tolist() if tag and abs(tag) < HUGE]
    no_data = statistics.mode(tags) if tags and info.no_data is None else info.no_data
    return replace(info, max_value=white, levels=levels, no_data=no_data)


def common_pixel_size(scans: list[Scan], inherited: float | None) -> float | None:
    """The inherited one, or else the median, if most images state one that can be brought to it."""
    sizes = np.concatenate([scan.facts["pixel_size"] for scan in scans])
    stated = sizes[sizes > 0]
    if 2 * len(stated) <= len(sizes) or stated.max() > LARGEST_ZOOM * stated.min():
        return None
    if inherited and stated.max() / LARGEST_ZOOM <= inherited <= stated.min() * LARGEST_ZOOM:
        return inherited
    return statistics.median_low(stated.tolist())


def ask_about_fill(scan: Scan, where: str) -> None:
    """An untagged no-data value would ruin the statistics."""
    fills = scan.facts["levels"][:, -1]
    if scan.decoding.no_data is None and not np.isnan(fills).all():
        index = int(np.isnan(fills).argmin())
        raise UserError(
            f"{scan.samples[index].image}: has many pixels of {fills[index]:g}, far from all its "
            f"others. Add one of these lines to {where}:\n"
            f"  no_data: {fills[index]:g}    # they hold no measurement\n"
            "  no_data: none    # they are measured, like the others"
        )


def report_outliers(scan: Scan, used: np.ndarray, info: DataInfo, problems: Problems) -> None:
    """Name the images that are in other units, or at a far other scale, than the model's."""
    facts = scan.facts[used]
    for index in used[(facts["dtype"] > 0) | (facts["pixel_size"] > 0)].tolist():
        with problems.collect():
            name, fact = scan.samples[index].image, scan.facts[index]
            require_in_range(Levels(*fact["levels"]), info, name)
            pixel_zoom(fact["pixel_size"], info, name)
