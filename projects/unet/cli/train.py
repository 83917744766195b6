from argparse import Namespace

from ..api import setup
from ..config.options import Options


def run(args: Namespace) -> int:
    setup(Options.from_args(args)).run()
    return 0
