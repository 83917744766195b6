"""An INT8 file in `Predictor` and `unet predict`, beside a plain export in each runtime."""

from dataclasses import replace
from functools import partial

from .cases import FRAMES, TILES, Images, checkpoint, pairs
from .files import repeat_command, write_masks
from .labellers import builders, int8_onnx, product, product_onnx
from .prediction import race_labels
from .race import ON_GPU, Options
from .table import Table

_PEERS = ["OpenVINO", "ONNX Runtime"]
_FRAME = replace(FRAMES, count=1)
ROWS: dict[str, tuple[str, Images]] = {
    "frame": ("small", _FRAME),
    "resnet18 frame": ("resnet18", _FRAME),
    "tile": ("small", replace(TILES, count=1)),
}
FILE_ROWS = {"1000 tiles": replace(TILES, count=1000)}


def run(options: Options) -> None:
    if ON_GPU:
        return  # The runtimes' CPU builds would be timed, on a row that shows the GPU's memory.
    columns = ["unet", "float file", "checkpoint", *_PEERS]
    table = Table("The exported file, seconds", columns, options, compares_labels=True)
    for row, (network, images) in options.chosen_rows(ROWS).items():
        weights = checkpoint(network, images, options.folder)
        files = {"unet": int8_onnx, "float file": product_onnx, "checkpoint": lambda path: path}
        ways = builders(weights, [name for name in _PEERS if name in table.names])
        ways |= {
            n: partial(product, make(weights)) for n, make in files.items() if n in table.names
        }
        race_labels(table, row, ways, weights, images)

    table = Table("The same from files to masks, seconds", ["unet", *_PEERS], options)
    for row, images in options.chosen_rows(FILE_ROWS).items():
        weights, root = checkpoint("small", images, options.folder), images.folder(options.folder)
        words = ["predict", str(int8_onnx(weights)), f"{root}/images", "--output", "out"]
        contenders = {"unet": partial(repeat_command, words=[*words, "--no-overlays"])}
        for name, build in builders(weights, _PEERS).items():
            contenders[name] = partial(write_masks, build=build, files=pairs(root))
        table.race(row, contenders)
