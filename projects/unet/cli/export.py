import argparse

from ..export.export import export_onnx


def run(args: argparse.Namespace) -> int:
    done = export_onnx(args.weights, args.output, args.probabilities, args.int8, args.size)
    if not done.int8:
        print(f"Wrote {args.output}. It matches the checkpoint to {done.difference:.0e}.")
        return 0
    for name, score in (("Checkpoint", done.int8.checkpoint), ("INT8", done.int8.int8)):
        print(
            f"{name:10}  {score.miou:5.2f} mIoU  {1000 * score.seconds:,.1f} ms an image on the CPU"
        )
    print(
        f"Wrote {args.output}, with {done.int8.float_layers} of {done.int8.layers} layers in float."
    )
    return 0
