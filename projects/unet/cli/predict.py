import argparse
import sys

from ..inference.predictor import Predictor, is_onnx


def run(args: argparse.Namespace) -> int:
    predictor = Predictor(args.weights, args.opts)
    from ..inference.files import predict_files  # While an ONNX runtime compiles

    if not is_onnx(args.weights):
        from ..devices import limit_threads, unused_gpu_notice

        limit_threads()
        if notice := unused_gpu_notice():
            print(notice, file=sys.stderr)
    done, problems = predict_files(
        predictor,
        args.inputs,
        args.output,
        overlays=not args.no_overlays,
        probabilities=args.probabilities,
    )
    print(f"Segmented {done} image(s) into {args.output}")
    if problems:
        print(f"Error: skipped {len(problems)} input(s), named above.", file=sys.stderr)
    return 1 if problems else 0
