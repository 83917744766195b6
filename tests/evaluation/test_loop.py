import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from detectron2.evaluation import DatasetEvaluator
from evaluation_helpers import RedChannelSegmenter, random_pairs, write_pairs

from unet.errors import UserError
from unet.evaluation.evaluator import UnetEvaluator
from unet.evaluation.loop import evaluate_dataset

NAMES = ["background", "scratch", "stain"]

# Forked, so that the ranks share one import of PyTorch.
RANKS = """
import json, sys
from pathlib import Path
import torch
from evaluation_helpers import RedChannelSegmenter, open_test_set
from unet.evaluation import evaluate_dataset

def run(rank, root):
    torch.distributed.init_process_group("gloo", f"file://{root}/store", rank=rank, world_size=3)
    for name in ("many", "few"):
        report = root / f"{name}-{rank}.html"
        dataset = open_test_set(root / name)
        results = evaluate_dataset(RedChannelSegmenter(dataset), dataset, None, report)
        report.with_suffix(".json").write_text(json.dumps(results))
    torch.distributed.destroy_process_group()

torch.multiprocessing.start_processes(run, (Path(sys.argv[1]),), 3, start_method="fork")
"""


class AreaEvaluator(DatasetEvaluator):
    def reset(self):
        self.area = 0

    def process(self, inputs, outputs):
        self.area += outputs[0]["sem_seg"][1].sum().item()

    def evaluate(self):
        return {"area": {"scratch": self.area}}


class InvertingEvaluator(UnetEvaluator):
    def process(self, inputs, outputs):
        super().process(inputs, [torch.flip(output["sem_seg"], [0]) for output in outputs])


def test_users_evaluators_get_probabilities(tmp_path):
    pairs = random_pairs(3, 3)
    dataset = write_pairs(tmp_path / "data", pairs, NAMES)
    segmenter = RedChannelSegmenter(dataset)
    plain = evaluate_dataset(segmenter, dataset)
    both = [UnetEvaluator(dataset.name), AreaEvaluator()]
    results = evaluate_dataset(segmenter, dataset, both, tmp_path / "report.html")
    area = sum((prediction == 1).sum() for _, prediction in pairs.values())
    assert results == {**plain, "area": {"scratch": area}}
    assert f"{plain['sem_seg']['mIoU']:.1f}" in (tmp_path / "report.html").read_text()
    inverted = evaluate_dataset(segmenter, dataset, InvertingEvaluator(dataset.name))
    assert inverted["sem_seg"]["mIoU"] < plain["sem_seg"]["mIoU"]


@pytest.mark.parametrize("names", [NAMES[::-1], [*NAMES, "dent"]])
def test_a_model_of_other_classes_is_refused(tmp_path, names):
    trained_on = write_pairs(tmp_path / "old", random_pairs(1, 3), NAMES)
    dataset = write_pairs(tmp_path / "new", random_pairs(1, 3), names)
    with pytest.raises(UserError, match="differ in their class"):
        evaluate_dataset(RedChannelSegmenter(trained_on), dataset)


def test_without_a_report_no_region_is_counted_and_nothing_is_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr("unet.evaluation.findings.Findings.add", lambda *_: pytest.fail("slow"))
    dataset = write_pairs(tmp_path, random_pairs(2, 3), NAMES)
    assert evaluate_dataset(RedChannelSegmenter(dataset), dataset)["sem_seg"]["mIoU"] > 0


def test_three_ranks_give_one_processs_scores_and_report(tmp_path):
    sizes = {"many": 14, "few": 2}  # An uneven share, and a rank with nothing to do.
    sets = {n: write_pairs(tmp_path / n, random_pairs(size, 3), NAMES) for n, size in sizes.items()}
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ["PYTHONPATH"]])
    environment = {**os.environ, "PYTHONPATH": path}
    subprocess.run(
        [sys.executable, "-c", RANKS, tmp_path], env=environment, check=True, timeout=200
    )
    for name, dataset in sets.items():
        alone = evaluate_dataset(
            RedChannelSegmenter(dataset), dataset, report=tmp_path / "alone.html"
        )
        for rank in range(3):
            assert json.loads((tmp_path / f"{name}-{rank}.json").read_text()) == alone
        assert [path.name for path in tmp_path.glob(f"{name}-*.html")] == [f"{name}-0.html"]
        pages = ((tmp_path / f"{stem}.html").read_text() for stem in (f"{name}-0", "alone"))
        assert len({re.sub("Prediction took .*", "", page) for page in pages}) == 1
