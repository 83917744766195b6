import argparse
import sys

from ..devices import unused_gpu_notice
from ..inference.files import predict_files
from ..inference.predictor import Predictor


def run(args: argparse.Namespace) -> int:
    if notice := unused_gpu_notice():
        print(notice, file=sys.stderr)
    done, problems = predict_files(
        Predictor(args.weights, args.opts),
        args.inputs,
        args.output,
        overlays=not args.no_overlays,
        probabilities=args.probabilities,
    )
    print(f"Segmented {done} image(s) into {args.output}")
    if problems:
        print(f"Error: skipped {len(problems)} input(s), named above.", file=sys.stderr)
    return 1 if problems else 0
