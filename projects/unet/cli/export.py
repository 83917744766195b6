import argparse

from ..export.export import export_onnx
from ..inference.runtimes.onnx.sessions import Runtime


def run(args: argparse.Namespace) -> int:
    done = export_onnx(args.weights, args.output, args.probabilities, args.int8, args.size)
    if not done.int8:
        print(f"Wrote {args.output}. It matches the checkpoint to {done.difference:.0e}.")
        return 0
    checkpoint, int8, layers, float_layers = done.int8
    rows = (
        ("Checkpoint", checkpoint, "PyTorch on cpu"),
        ("INT8", int8, Runtime.choose(device="cpu")),
    )
    for name, (miou, seconds), where in rows:
        print(f"{name:10}  {miou:5.2f} mIoU  {1000 * seconds:,.1f} ms an image, in {where}")
    print(f"Wrote {args.output}, with {float_layers} of {layers} layers in float.")
    return 0
