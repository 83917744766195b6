"""Decides the channels and depth of a data set's images, and measures their normalisation."""

from collections import Counter

import numpy as np

from ..errors import UserError
from .images import ImageSpec, conform_image
from .problems import Problems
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
            advice = (
                "; `alpha: drop` in the description drops a last channel"
                if transparent or spec.channels in (2, 4)
                else ""
            )
            problems.errors.append(f"{error}{advice}")


def measure(members: list[tuple[Scan, np.ndarray]], spec: ImageSpec) -> tuple[list, list, float]:
    """Mean and deviation of each channel, and the nominal white, over the given samples."""
    moments, weights, brightest = [], [], 0.0
    for scan, used in members:
        facts = scan.facts[used]
        first = (np.cumsum(scan.facts["channels"]) - scan.facts["channels"])[used, None]
        last = np.where(facts["channels"] < spec.channels, 0, spec.channels - 1)[:, None]
        moments.append(scan.arrays["moments"][first + np.minimum(np.arange(spec.channels), last)])
        weights.append(facts["height"].astype(float) * facts["width"])
        brightest = max(brightest, float(facts["brightest"].max(initial=0)))
    means, deviations = np.concatenate(moments).transpose(2, 0, 1)
    weight = np.concatenate(weights)
    mean = np.average(means, 0, weight)
    std = np.sqrt(np.average(deviations**2 + (means - mean) ** 2, 0, weight))
    if spec.dtype == "float32":
        white = brightest if brightest > 1 else 1.0
    else:
        white = float(2 ** max(8, int(brightest).bit_length()) - 1)
    return mean.tolist(), np.where(std > 1e-6 * abs(mean), std, 1.0).tolist(), white
