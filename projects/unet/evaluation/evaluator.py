import logging
import math
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.evaluation import SemSegEvaluator
from detectron2.utils import comm

from ..data.dataset import Dataset
from ..data.opening import opened_dataset
from ..errors import UserError
from ..inference.runtimes.pytorch.transfer import as_tensor, upload
from ..modeling.confusion import confusion_matrix
from .metrics import class_warnings, named_scores

logger = logging.getLogger(__name__)

Results = dict[str, dict[str, float]]


class UnetEvaluator(SemSegEvaluator):
    """The stock pixel metrics, and Dice, precision and recall, counted where the prediction lies.

    The truth comes from the reader that training uses, and mIoU is the mean over the classes that
    occur in the truth or in the prediction.
    """

    def __init__(
        self, dataset_name: str | Dataset, distributed: bool = True, output_dir: str | None = None
    ) -> None:
        # The stock constructor needs a mask file for each image, which polygon formats lack.
        self._dataset = (
            opened_dataset(dataset_name) if isinstance(dataset_name, str) else dataset_name
        )
        self._dataset_name = self._dataset.name
        self._distributed = distributed
        self._output_dir = output_dir
        self._class_names = list(self._dataset.info.class_names)
        self._num_classes = len(self._class_names)
        self._ignore_label = self._dataset.info.ignore_value
        self.reset()

    def reset(self) -> None:
        self._counts = torch.zeros(self._num_classes, self._num_classes, dtype=torch.int64)

    def process(self, inputs: list[dict[str, Any]], outputs: list[Any]) -> None:
        """Each output is `{"sem_seg": tensor}` or the tensor: scores (K,H,W) or labels (H,W)."""
        for record, output in zip(inputs, outputs, strict=True):
            if record not in self._dataset:  # Registered for testing, but also trained on
                continue
            prediction = output["sem_seg"] if isinstance(output, dict) else output
            name = record["file_name"]
            self.count(self._labels(prediction, name), self._dataset.load_record(record)[1], name)

    def count(self, labels: torch.Tensor, truth: np.ndarray, name: str) -> torch.Tensor:
        """Add one image's labels (H,W) and truth (H,W), and return its confusion matrix (K,K)."""
        if labels.shape != truth.shape:
            raise UserError(
                f"{name}: the prediction is {tuple(labels.shape)} and its mask is {truth.shape}."
            )
        # PyTorch has little arithmetic for uint16.
        on_host = as_tensor(truth if truth.dtype == np.uint8 else truth.astype(np.int32))
        on_device = upload(on_host[None], labels.device)[0]
        matrix = confusion_matrix(labels, on_device, self._num_classes, self._ignore_label)
        self._counts = self._counts.to(matrix.device) + matrix
        return matrix

    def evaluate(self) -> Results:
        """`{"sem_seg": {metric: percent}}`, the same on every rank."""
        counts = self._counts.cpu().numpy()
        matrix = np.sum(comm.all_gather(counts), axis=0) if self._distributed else counts
        if not matrix.any():
            raise UserError(
                f"There is nothing to score in {self._dataset_name}: it has no images, or every "
                f"pixel of its masks is ignored (value {self._ignore_label})."
            )
        scores = named_scores(matrix, self._class_names)
        if comm.is_main_process() or not self._distributed:
            for warning in class_warnings(matrix, self._class_names):
                logger.warning("%s: %s", self._dataset_name, warning)
            if self._output_dir:
                Path(self._output_dir).mkdir(parents=True, exist_ok=True)
                torch.save(scores, Path(self._output_dir, "sem_seg_evaluation.pth"))
        return OrderedDict(sem_seg=scores)

    def _labels(self, prediction: torch.Tensor, name: str) -> torch.Tensor:
        if prediction.ndim == 3 and len(prediction) == self._num_classes:
            best, labels = prediction.max(dim=0)  # Several times faster than argmax on the CPU.
            if not math.isfinite(best.max()):
                raise UserError(f"{name}: the predicted scores are NaN or infinite.")
            return labels
        if prediction.ndim == 2 and not prediction.is_floating_point():
            lowest, highest = (int(value) for value in prediction.aminmax())
            if lowest >= 0 and highest < self._num_classes:
                return prediction
        raise UserError(
            f"{name}: {self._dataset_name} has {self._num_classes} classes, so the prediction "
            f"must be scores of shape ({self._num_classes}, H, W) or labels below "
            f"{self._num_classes}; it is {prediction.dtype} of shape {tuple(prediction.shape)}."
        )
