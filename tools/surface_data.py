"""Generate a surface-inspection data set: brushed metal with scratches and stains."""

import argparse
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

CLASS_NAMES = ("background", "scratch", "stain")
SCRATCH, STAIN = 1, 2
_PIXELS_PER_DEFECT = 50_000


def make_surface(height: int, width: int, seed: int | list[int]) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image (H,W,3) and its class ids (H,W), both uint8, as a function of the seed."""
    rng = np.random.default_rng(seed)
    image = _brushed_metal(rng, height, width)
    mask = np.zeros((height, width), np.uint8)
    for class_id, draw in ((STAIN, _stain), (SCRATCH, _scratch)):
        for _ in range(1 + rng.poisson(height * width / _PIXELS_PER_DEFECT / 2)):
            side = int(min(rng.uniform(70, 190), height, width))
            top, left = rng.integers(height - side + 1), rng.integers(width - side + 1)
            window = np.s_[top : top + side, left : left + side]
            mask[window][draw(rng, image[window])] = class_id
    return image.clip(0, 255, out=image).astype(np.uint8), mask


def write_dataset(
    folder: Path | str, counts: Mapping[str, int], size: tuple[int, int] = (256, 256), seed: int = 0
) -> Path:
    """Write `counts[split]` pairs of (height, width) `size` to images/<split> and masks/<split>."""
    root = Path(folder)
    root.mkdir(parents=True, exist_ok=True)

    def write(split: str, index: int) -> None:
        image, mask = make_surface(*size, seed=[seed, index, *split.encode()])
        stem = f"{split}_{index:05d}"
        jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 92])[1]
        (root / "images" / split / f"{stem}.jpg").write_bytes(jpeg.data)
        (root / "masks" / split / f"{stem}.png").write_bytes(cv2.imencode(".png", mask)[1].data)

    with ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:
        for split, count in counts.items():
            for kind in ("images", "masks"):
                (root / kind / split).mkdir(parents=True, exist_ok=True)
            list(pool.map(write, [split] * count, range(count)))
    (root / "dataset.yaml").write_text(f"classes: [{', '.join(CLASS_NAMES)}]\n")
    return root


def _noise(rng: np.random.Generator, height: int, width: int, cell: tuple[int, int]) -> np.ndarray:
    """Smooth noise (H,W) of about unit deviation, with features of (height, width) `cell`."""
    coarse = rng.standard_normal((height // cell[0] + 2, width // cell[1] + 2), dtype=np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def _brushed_metal(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    grey = 11 * _noise(rng, height, width, (260, 130)) + float(rng.uniform(115, 160))
    grey += 5 * _noise(rng, height, width, (1, 70))
    grey += 3 * _noise(rng, height, width, (1, 5))
    tint = np.array([0.97, 1.0, 1.05]) + rng.normal(0, 0.012, 3)
    return cv2.merge([grey * float(factor) for factor in tint])


def _stain(rng: np.random.Generator, patch: np.ndarray) -> np.ndarray:
    """Paint a blot with a dried rim on a square float patch, and return where it lies."""
    side = len(patch)
    y, x = (np.mgrid[:side, :side] - side // 2) / side
    distance = np.hypot(y / rng.uniform(0.14, 0.3), x / rng.uniform(0.14, 0.3))
    cell = max(side // 7, 1)
    depth = 1 - distance * (1 + 0.16 * _noise(rng, side, side, (cell, cell)).clip(-2, 2))
    cover = (0.5 + 12 * depth).clip(0, 1)
    density = 0.75 + 0.3 * np.exp(-8 * np.abs(depth)) + 0.08 * _noise(rng, side, side, (6, 6))
    absorbed = np.array([0.12, 0.3, 0.52]) * rng.uniform(0.7, 1.2) + rng.uniform(0, 0.1)
    patch *= 1 - (cover * density)[..., None] * absorbed
    return depth > 0


def _scratch(rng: np.random.Generator, patch: np.ndarray) -> np.ndarray:
    """Cut a curved, bright groove into a square float patch, and return where it lies."""
    side = len(patch)
    angle = rng.uniform(0, np.pi)
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    t = np.linspace(-1, 1, 24)[:, None]
    bend = rng.uniform(-0.16, 0.16) * (1 - t**2) + rng.uniform(-0.08, 0.08) * (t - t**3)
    points = side * (0.5 + 0.45 * t * along + bend * across)
    line = np.zeros((side, side), np.uint8)
    fixed_point = [(points * 16).astype(np.int32)]
    cv2.polylines(line, fixed_point, False, 255, int(rng.integers(2, 5)), cv2.LINE_AA, shift=4)
    groove = cv2.GaussianBlur(line.astype(np.float32) / 255, (0, 0), 0.7)
    shadow = np.roll(groove, (2, 1), (0, 1)) * (1 - groove)
    glint = rng.uniform(45, 80) * (1 + 0.18 * _noise(rng, side, side, (9, 9)))
    patch += (groove * glint - 28 * shadow)[..., None]
    return groove > 0.5


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", type=int, default=96, help="training images (default: 96)")
    parser.add_argument("--val", type=int, default=24, help="validation images (default: 24)")
    parser.add_argument(
        "--size", type=int, nargs=2, default=(256, 256), metavar=("HEIGHT", "WIDTH")
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if min(args.size) < 1 or min(args.train, args.val, args.seed) < 0:
        parser.error("the size must be positive, and the counts and the seed not negative")
    counts = {split: count for split in ("train", "val") if (count := getattr(args, split))}
    write_dataset(args.folder, counts, tuple(args.size), args.seed)
    print(f"Generated {args.train} training and {args.val} validation images in {args.folder}")


if __name__ == "__main__":
    main()
