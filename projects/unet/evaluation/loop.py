import logging
import time
from pathlib import Path

import numpy as np
import torch
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.utils import comm
from tqdm import tqdm

from ..data.dataset import Dataset
from ..data.problems import some
from ..errors import UserError
from ..inference.runtimes.pytorch.transfer import download
from ..inference.segmenter import NetworkSegmenter
from ..io.threads import map_ahead
from ..metadata.fingerprints import History, is_among
from .evaluator import Results, UnetEvaluator
from .findings import Findings
from .report import write_report

logger = logging.getLogger(__name__)

_READ_AHEAD = 4


def evaluate_dataset(
    segmenter: NetworkSegmenter,
    dataset: Dataset,
    evaluator: DatasetEvaluator | None = None,
    report: Path | None = None,
    metrics_file: Path | str | None = None,
    subject: str = "",
) -> Results:
    """Score each image once, shared out over the ranks, and return the result on all of them.

    Args:
        evaluator: any Detectron2 evaluator, or a list of them; by default a UnetEvaluator.
        report: where rank 0 writes the HTML page, with training curves from `metrics_file`.
        subject: a sentence for that page, which says what model this is.
    """
    _check_same_reading(segmenter, dataset)
    evaluator = evaluator or UnetEvaluator(dataset)
    if isinstance(evaluator, list):
        evaluator = DatasetEvaluators(evaluator)
    evaluator.reset()
    # Our own evaluator needs only labels. Any other gets probabilities, as from a stock model.
    own = type(evaluator).process is UnetEvaluator.process
    counter = evaluator if own else UnetEvaluator(dataset)
    predict = segmenter.labels if own else segmenter.probabilities
    findings = Findings(dataset.info)

    unseen, left_out = _unseen(segmenter, dataset)
    indices = unseen[comm.get_rank() :: comm.get_world_size()]
    hidden = None if comm.is_main_process() else True  # None: shown on a terminal only.
    progress = tqdm(indices, "Evaluating", unit="image", leave=False, disable=hidden)
    ahead = min(_READ_AHEAD, torch.get_num_threads())  # For samples that the cache lacks
    for index, loaded in zip(
        progress, map_ahead(dataset.load, indices, lambda: ahead), strict=True
    ):
        record, (image, truth) = dataset.records[index], loaded.result()
        began = time.perf_counter()
        try:
            labels = predicted = torch.as_tensor(predict(image, float(dataset.zooms[index])))
        except UserError as error:
            raise UserError(f"{record['file_name']}: {error}") from error
        if not own:
            labels = segmenter.to_labels(predicted)
        if report:
            on_host = download(labels)
            findings.timings.append((time.perf_counter() - began, truth.size))
        if not own:
            evaluator.process([record], [{"sem_seg": predicted}])
        matrix = counter.count(labels, truth, record["file_name"])
        if report:
            findings.add(record["file_name"], image, truth, on_host, download(matrix))

    results = comm.all_gather(evaluator.evaluate())[0] or {}
    if report and (parts := comm.gather(findings)):
        for part in parts[1:]:
            parts[0].merge(part)
        notes = [subject, _speed(parts[0].timings, torch.device(segmenter.device))]
        write_report(
            Path(report), dataset, parts[0], metrics_file, " ".join(notes).strip(), left_out
        )
        logger.info("Wrote the report to %s", report)
    return results


def _speed(timings: list[tuple[float, int]], device: torch.device) -> str:
    """A sentence on the median image, which leaves the warm-up out."""
    seconds, pixels = np.median(timings or [(0, 0)], axis=0)
    threads = torch.get_num_threads()
    on_gpu = device.type == "cuda"
    where = torch.cuda.get_device_name(device) if on_gpu else f"{threads} of the CPU's threads"
    return (
        f"Prediction took {1000 * seconds:,.1f} ms an image of {pixels / 1e6:.2g} megapixels, "
        f"on {where}."
    )


def _unseen(segmenter: NetworkSegmenter, dataset: Dataset) -> tuple[list[int], dict[str, str]]:
    """The images to score, and why the others are not. Data may be opened without the model."""
    seen = is_among(dataset.fingerprints, (segmenter.info.history or History()).trained)
    files = [dataset.records[index]["file_name"] for index in np.flatnonzero(seen)]
    if files:
        logger.warning("%s: was trained on, and does not count toward the score", some(files))
    return np.flatnonzero(~seen).tolist(), dataset.left_out | dict.fromkeys(files, "was trained on")


def _check_same_reading(segmenter: NetworkSegmenter, dataset: Dataset) -> None:
    trained, opened = segmenter.info, dataset.info
    for what, of_model, of_data in [
        ("class count", segmenter.num_classes, opened.num_classes),
        ("classes", trained.class_names, opened.class_names),
        ("images", trained.image, opened.image),
    ]:
        if of_model != of_data:
            raise UserError(
                f"The model and {dataset.name} differ in their {what}: {of_model} against "
                f"{of_data}. To read data as the model's was, use open_data(..., saved=info)."
            )
