"""Scores and the HTML report."""

from .evaluator import UnetEvaluator
from .loop import evaluate_dataset
