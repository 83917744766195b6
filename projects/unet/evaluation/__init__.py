from .evaluator import UnetEvaluator
from .loop import evaluate_dataset

__all__ = ["UnetEvaluator", "evaluate_dataset"]
