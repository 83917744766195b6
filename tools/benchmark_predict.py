"""Time prediction beside its peers, from host memory to labels in host memory.

The checkpoint runs at the image's own scale. Contenders take turns, and each one's labels are
compared with eager fp32. MONAI is timed if it is installed.
"""

import argparse
import copy
import io
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data.detection_utils import read_image as stock_read_image
from detectron2.evaluation import SemSegEvaluator
from PIL import Image
from surface_data import make_surface
from torch import Tensor, nn

from unet.checkpoint import load_trained
from unet.data import open_data, read_image
from unet.evaluation import UnetEvaluator
from unet.hardware import best_device, fast_dtype
from unet.inference import Predictor, Segmenter, predict_files
from unet.inference.transfer import download
from unet.modeling import dense_logits

ROWS = ("frame", "large", "score", "folder")
NATIVE = ["INPUT.MIN_SIZE_TRAIN", "0", "INPUT.MIN_SIZE_TEST", "0", "INPUT.LETTERBOX", "()"]
NATIVE += ["TEST.MODE", "auto", "TEST.AUG.ENABLED", "False", "SOLVER.EAGER", "False"]

Contenders = dict[str, Callable[[], Any]]


class PlainNetwork(nn.Module):
    """The model as it was trained: N,H,W,C pixels to N,H,W labels."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        logits = dense_logits(self.model, pixels.permute(0, 3, 1, 2).float())
        return logits.argmax(1).byte()


class Benchmark:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.device = args, scratch, torch.device(args.device)
        self.on_gpu = self.device.type == "cuda"
        self.predictor = Predictor(args.weights, NATIVE, self.device)
        self.model, self.info, _ = load_trained(args.weights, NATIVE, self.device)
        self.eager = Segmenter(self.model, self.info, eager=True)
        height, width = args.frame
        self.rgb = read_image(args.image) if args.image else make_surface(height, width, 0)[0]
        self.half = torch.float16 if self.on_gpu else fast_dtype(self.device)
        self.half_name = str(self.half).removeprefix("torch.")
        self.channels_last = copy.deepcopy(self.model)
        self.channels_last.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def frame(self) -> None:
        image, plain = self.predictor.read(self.rgb), PlainNetwork(self.channels_last)
        contenders = self.products(self.rgb) | {
            "stock Detectron2": lambda: self.stock_labels(image),
            f"{self.half_name}, channels_last": self.in_half(plain, image),
        }
        if not self.on_gpu:
            contenders["ONNX Runtime, float32"] = self.onnx_runtime(image)
        elif not self.args.no_compile:
            compiled = torch.compile(plain)
            contenders["float16, torch.compile"] = self.in_half(compiled, image)
            contenders["float16, torch.compile, pinned"] = self.in_half(compiled, image, pin=True)
        self.race(f"One {describe(image)} frame", contenders, self.reference(self.rgb))

    def large(self) -> None:
        rgb = repeat_to(self.rgb, self.args.large)
        contenders = self.products(rgb)
        try:
            from monai.inferers import sliding_window_inference
        except ImportError:
            print("\nMONAI is not installed, so it is left out.")
        else:
            image = torch.from_numpy(self.predictor.read(rgb))

            def monai(side: int) -> np.ndarray:
                pixels = image[None].to(self.device).permute(0, 3, 1, 2).float()
                batch = max(2**22 // side**2, 1) if self.on_gpu else 1
                with self.autocast():
                    logits = sliding_window_inference(
                        pixels, side, batch, lambda x: dense_logits(self.channels_last, x), 0.25
                    )
                return logits[0].max(0).indices.byte().cpu().numpy()

            for side in self.args.monai_windows:
                contenders[f"MONAI, {self.half_name}, window {side}"] = partial(monai, side)
        self.race(f"One {describe(rgb)} image", contenders, self.reference(rgb))

    def score(self) -> None:
        root, labels = self.scratch / "scored", self.reference(self.rgb)
        for kind, content in (("images", self.rgb), ("masks", np.roll(labels, 2, axis=0))):
            (root / kind / "val").mkdir(parents=True)
            Image.fromarray(content.squeeze()).save(root / kind / "val/a.png", compress_level=1)
        cache = str(self.scratch / "cache")
        dataset = open_data(
            [], [f"{root}:val"], num_classes=self.info.num_classes, cache_dir=cache
        ).test[0]
        ours, stock = (kind(dataset.name, False) for kind in (UnetEvaluator, SemSegEvaluator))
        scores = self.eager.probabilities(self.predictor.read(self.rgb))
        predicted = self.eager.to_labels(scores)

        def scoring(evaluator: SemSegEvaluator, prediction: Tensor) -> Callable[[], None]:
            evaluator.reset()
            return lambda: evaluator.process(dataset.records, [{"sem_seg": prediction}])

        contenders: Contenders = {
            "unet, from labels": scoring(ours, predicted),
            "unet, from scores": scoring(ours, scores),
        }
        try:
            scoring(stock, scores)()
            contenders["stock SemSegEvaluator, from scores"] = scoring(stock, scores)
        except AttributeError:
            print("\nThis Detectron2's evaluator fails on np.int; put git main on PYTHONPATH.")
        self.race(f"Scoring one {describe(self.rgb)} frame, network excluded", contenders)

    def folder(self) -> None:
        images, output, count = self.scratch / "frames", self.scratch / "out", self.args.files
        images.mkdir()
        Image.fromarray(self.rgb.squeeze()).save(images / "0.jpg", quality=92)
        for index in range(1, count):
            (images / f"{index}.jpg").write_bytes((images / "0.jpg").read_bytes())

        def product(overlays: bool) -> np.ndarray:
            with redirect_stderr(io.StringIO()):
                summary = predict_files(self.predictor, [images], output, overlays=overlays)
            assert summary.done == count, summary.problems
            return np.asarray(Image.open(output / "masks/0.png"))

        def stock() -> np.ndarray:
            image = self.predictor.read(stock_read_image(str(images / "0.jpg"), "RGB").copy())
            Image.fromarray(labels := self.stock_labels(image)).save(self.scratch / "stock.png")
            return labels

        products: Contenders = {
            "unet: masks, table": partial(product, False),
            "unet: masks, table, overlays": partial(product, True),
        }
        self.race(
            f"Disk to disk, for each of {count} JPEG frames",
            products | {"stock Detectron2, in a loop: masks": stock},
            self.reference(read_image(images / "0.jpg")),
            dict.fromkeys(products, count),
        )

    def products(self, rgb: np.ndarray) -> Contenders:
        contenders: Contenders = {"unet": lambda: self.predictor(rgb)}
        for pixels in self.args.tile_pixels:
            other = copy.copy(self.predictor)
            other.segmenter = Segmenter(self.model, self.info, tile_pixels=pixels)
            contenders[f"unet, tiles of {pixels} pixels"] = partial(other, rgb)
        return contenders

    def reference(self, rgb: np.ndarray) -> np.ndarray:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return self.eager.labels(self.predictor.read(rgb)).cpu().numpy()

    def stock_labels(self, image: np.ndarray) -> np.ndarray:
        """What DefaultPredictor does at the native scale, and an argmax on the device."""
        pixels = torch.as_tensor(image.astype("float32").transpose(2, 0, 1))
        return self.model([{"image": pixels}])[0]["sem_seg"].argmax(0).byte().cpu().numpy()

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half, enabled=self.half != torch.float32)

    def in_half(
        self, network: Callable[[Tensor], Tensor], image: np.ndarray, pin: bool = False
    ) -> Callable[[], np.ndarray]:
        def run() -> np.ndarray:
            pixels = torch.from_numpy(image)[None]
            on_device = (pixels.pin_memory() if pin else pixels).to(self.device)
            with self.autocast():
                labels = network(on_device)[0]
            return download(labels) if pin else labels.cpu().numpy()

        return run

    def onnx_runtime(self, image: np.ndarray) -> Callable[[], np.ndarray]:
        import onnxruntime

        path, options = self.scratch / "plain.onnx", onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        example, plain = (torch.from_numpy(image[None]),), PlainNetwork(self.model).eval()
        with redirect_stdout(io.StringIO()):
            torch.onnx.export(plain, example, path, input_names=["image"], verbose=False)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda: session.run(None, {"image": image[None]})[0][0]

    def race(
        self,
        title: str,
        contenders: Contenders,
        expected: np.ndarray | None = None,
        items: dict[str, int] | None = None,
    ) -> None:
        """Print each contender's median time, for one of its `items`, against the first's."""

        def timed(name: str) -> tuple[float, Any]:
            start = time.perf_counter()
            result = contenders[name]()
            if self.on_gpu:
                torch.cuda.synchronize(self.device)
            return (time.perf_counter() - start) * 1000 / (items or {}).get(name, 1), result

        first = {name: timed(name) for name in contenders}
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _, name in itertools.product(range(self.args.rounds), contenders):
            end = time.perf_counter() + self.args.seconds
            times[name].append(timed(name)[0])
            while time.perf_counter() < end:
                times[name].append(timed(name)[0])

        print(
            f"\n{title}\n\n| | Median, ms | Range | Against unet | First call | Labels as in fp32 |"
        )
        print("|---|---|---|---|---|---|")
        ours = statistics.median(next(iter(times.values())))
        for name, (cold, labels) in first.items():
            median, spread = statistics.median(times[name]), (min(times[name]), max(times[name]))
            agreement = "" if expected is None else f"{(labels == expected).mean():.3%}"
            cells = f"{median:.2f}", "{:.2f}-{:.2f}".format(*spread), f"{median / ours:.2f}x"
            print(f"| {name} | {' | '.join(cells)} | {cold:.0f} | {agreement} |", flush=True)


def describe(image: np.ndarray) -> str:
    return f"{image.shape[1]}x{image.shape[0]}"


def repeat_to(image: np.ndarray, side: int) -> np.ndarray:
    missing = [(0, max(side - length, 0)) for length in image.shape[:2]]
    return np.pad(image[:side, :side], [*missing, (0, 0)], mode="wrap")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("weights", type=Path, help="a trained checkpoint")
    add("--rows", nargs="+", choices=ROWS, default=ROWS)
    add("--device", default=best_device())
    add("--image", type=Path, help="default: a generated frame")
    add("--frame", type=int, nargs=2, default=(2048, 2448), metavar=("HEIGHT", "WIDTH"))
    add("--large", type=int, default=8192, metavar="SIDE")
    add("--files", type=int, help="frames in the folder (default: 64 on a GPU, else 8)")
    add("--rounds", type=int, default=3, help="turns for each contender")
    add("--seconds", type=float, default=0.3, help="least length of a turn")
    add("--monai-windows", type=int, nargs="+", default=(512, 1024), metavar="SIDE")
    add("--tile-pixels", type=int, nargs="+", default=(), help="also time these tile sizes")
    add("--no-compile", action="store_true", help="leave out torch.compile, which starts slowly")
    args = parser.parse_args(argv)
    on_gpu = args.device.startswith("cuda")
    args.files = args.files or (64 if on_gpu else 8)
    machine = torch.cuda.get_device_name(args.device) if on_gpu else "CPU"
    print(f"{machine}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        benchmark = Benchmark(args, Path(scratch))
        for row in args.rows:
            getattr(benchmark, row)()


if __name__ == "__main__":
    main()
