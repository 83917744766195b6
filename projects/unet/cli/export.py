import argparse

from ..inference.runtimes.onnx.export import export_onnx


def run(args: argparse.Namespace) -> int:
    difference = export_onnx(args.weights, args.output, args.probabilities)
    print(f"Wrote {args.output}. ONNX Runtime matches the checkpoint to {difference:.0e}.")
    return 0
