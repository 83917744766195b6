"""What a TIFF's tags say of its pixels: which are valid, their size, and where they lie."""

import math
import re
from typing import Any

import numpy as np

from .raster import Geo, Raster

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, _NO_DATA = 33550, 33922, 34264, 34735, 42113
_MODEL_TYPE, _RASTER_TYPE, _GEOGRAPHIC, _PROJECTED, _LINEAR_UNIT = 1024, 1025, 2048, 3072, 3076
_IN_DEGREES = _PIXEL_IS_POINT = 2
_USER_DEFINED = 32767
_MAP_UNITS = {9002: 0.3048, 9003: 1200 / 3937, 9036: 1000.0}  # In metres
_DEGREE, _EARTH_RADIUS, _WEB_MERCATOR = 111_320.0, 6_378_137.0, 3857
_MAY_BE_FEET = range(2222, 3761), range(6405, 6627)  # EPSG codes among which the state planes lie
_UNITS = {
    **dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "microns"), 1e-6),
    **{"nm": 1e-9, "mm": 1e-3, "å": 1e-10},
}
_RESOLUTION_UNITS = {2: 0.0254, 3: 0.01}
_FINEST_PRINT = 2e-6  # A coarser resolution tag is a screen's, a printer's or a scanner's.


def tagged_raster(tiff: Any, valid: np.ndarray | None = None) -> Raster:
    """What the first page of an open TiffFile says. The caller fills in the pixels."""
    page = tiff.pages.first
    directory = page.tags.valueof(_GEO_KEYS, ())
    keys = {key: value for key, where, _, value in np.reshape(directory[4:], (-1, 4)) if not where}
    geo = _geo(page.tags, keys)
    no_data = re.sub(r"[\s\0]", "", page.tags.valueof(_NO_DATA, "")).replace(",", ".")
    return Raster(
        np.empty(0),
        orientation=int(page.tags.valueof("Orientation", 1)),
        lossy=page.compression in (6, 7),
        valid=valid,
        no_data=float(no_data) if re.fullmatch(r"[-+]?\d+\.?\d*([eE][-+]?\d+)?", no_data) else None,
        pixel_size=_ground_size(geo, keys) if geo else _specimen_size(tiff),
        geo=geo,
    )


def mask_page(tiff: Any) -> Any:
    """The page whose zeros mark the first page's invalid pixels, as GDAL writes it; or None."""
    masks = (series.keyframe for series in tiff.series if series.keyframe.is_mask)
    return next((page for page in masks if page.shaped[2:4] == tiff.pages.first.shaped[2:4]), None)


def _geo(tags: Any, keys: dict[int, int]) -> Geo | None:
    if _TRANSFORMATION in tags:
        a, b, _, c, d, e, _, f = np.ravel(tags.valueof(_TRANSFORMATION))[:8]
    elif _PIXEL_SCALE in tags:
        (a, height, *_), b, d = tags.valueof(_PIXEL_SCALE), 0, 0
        column, row, _, x, y = np.ravel(tags.valueof(_TIE_POINTS, (0,) * 6))[:5]
        c, e, f = x - column * a, -height, y + row * height
    else:
        return None
    if keys.get(_RASTER_TYPE) == _PIXEL_IS_POINT:
        c, f = c - (a + b) / 2, f - (d + e) / 2
    crs = int(keys.get(_PROJECTED) or keys.get(_GEOGRAPHIC, 0))
    # Tools give a raster that lies nowhere pixels of size 1 at the origin.
    if not 0 < abs(a * e - b * d) < math.inf or (not crs and (a, c, f) == (1, 0, 0)):
        return None
    return Geo(tuple(map(float, (a, b, c, d, e, f))), 0 if crs == _USER_DEFINED else crs)


def _ground_size(geo: Geo, keys: dict[int, int]) -> float | None:
    """The side of a square of a pixel's area."""
    a, b, _, d, e, north = geo.transform
    side = math.sqrt(abs(a * e - b * d))
    if keys.get(_MODEL_TYPE) == _IN_DEGREES or (_GEOGRAPHIC in keys and _PROJECTED not in keys):
        return side * _DEGREE * math.sqrt(math.cos(math.radians(min(abs(north), 80))))
    if geo.crs == _WEB_MERCATOR:  # Its metres are true only at the equator.
        return side / math.cosh(north / _EARTH_RADIUS)
    if _LINEAR_UNIT not in keys and any(geo.crs in codes for codes in _MAY_BE_FEET):
        return None
    return side * _MAP_UNITS.get(keys.get(_LINEAR_UNIT, 0), 1.0)


def _specimen_size(tiff: Any) -> float | None:
    """A pixel's side in metres, as microscopes state it."""
    page = tiff.pages.first
    if page.is_ome:
        stated = dict(re.findall(r'PhysicalSizeX(Unit|)="([^"]+)"', page.description)[::-1])
        unit = _UNITS.get(stated.get("Unit", "um").lower(), 0)
        return float(stated.get("", 0)) * unit or None
    pixels, length = page.tags.valueof("XResolution", (0, 0))[:2]
    if not pixels:
        return None
    if page.is_imagej:
        unit = _UNITS.get(str(tiff.imagej_metadata.get("unit")).lower(), 0)
        return length / pixels * unit or None
    size = length / pixels * _RESOLUTION_UNITS.get(page.tags.valueof("ResolutionUnit", 2), 0)
    return size if 0 < size < _FINEST_PRINT else None
