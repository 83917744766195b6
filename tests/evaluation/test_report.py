import base64
import io
import json
import pickle
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from evaluation_helpers import RedChannelSegmenter, random_pairs, write_pairs
from PIL import Image

from unet.evaluation.curves import HEIGHT, WIDTH, training_charts
from unet.evaluation.findings import Findings
from unet.evaluation.loop import evaluate_dataset
from unet.evaluation.pictures import SIDE, WRONG_COLOR, draw_views
from unet.io.images import ImageSpec
from unet.metadata.info import DataInfo

NAMES = ["background", "scratch", "stain"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


def report(tmp_path, pairs, names, metrics_file=None):
    dataset = write_pairs(tmp_path / "data", pairs, names)
    path = tmp_path / "new/report.html"
    evaluate_dataset(RedChannelSegmenter(dataset), dataset, None, path, metrics_file)
    return Page(path)


def info(channels=3, dtype="uint8", bgr=False):
    colors = [(0, 0, 0), (0, 255, 0)]
    spec = ImageSpec(channels, dtype, bgr)
    return DataInfo(spec, NAMES[:2], colors, 255, [100.0] * channels, [20.0] * channels, 255.0)


def decode(jpeg):
    return np.array(Image.open(io.BytesIO(base64.b64decode(jpeg)))).astype(int)


def test_the_tables_hold_the_scores_and_say_what_is_never_predicted(tmp_path):
    truth, prediction = np.zeros((2, 10, 10), int)
    truth[0, :4] = truth[3, :4] = prediction[0, :4] = prediction[6, :2] = 1
    truth[9, :5] = 2
    page = report(tmp_path, {"a": (truth, prediction), "b": (0 * truth, 0 * truth)}, NAMES)
    # Share, IoU, Dice, precision, recall, regions found, false regions per image.
    assert "scratch 4.00 40.0 57.1 66.7 50.0 1 of 2 50.0 0.50" in page.text
    assert "stain never predicted 2.50 0.0 0.0 – 0.0 0 of 1 0.0 0.00" in page.text
    assert "In the truth but never predicted: stain." in page.text
    assert "scratch → background: 50.00%, 4 px" in page.text
    assert "stain background 5 100.00 scratch background 4 50.00" in page.text


def test_the_worst_and_best_images_come_in_order_with_four_panels(tmp_path):
    pairs = {}
    for index in range(14):
        truth = np.repeat([[0], [1]], 30, axis=1)
        pairs[f"{index:02d}"] = truth, truth * (np.arange(30) > index)
    pairs |= {"flawless": (0 * truth, 0), "unlabelled": (0 * truth + 255, 0)}
    page = report(tmp_path, pairs, NAMES[:2])
    shown = re.findall(r"(\w+)\.png", page.text)
    assert shown == ["13", "12", "11", "10", "09", "08", "07", "06", "00", "01", "02", "03"]
    panels = [attributes["alt"] for tag, attributes in page.tags if tag == "img"]
    assert panels == ["picture", "truth", "prediction", "errors"] * 12


def test_names_stay_text_and_the_page_needs_no_other_file(tmp_path):
    names = ["<script>alert(1)</script>", 'a" onclick="b', "划痕 & {{ 7 * 7 }}"]
    stem = '<b onmouseover="x">図'
    page = report(tmp_path, {stem: random_pairs(1, 3)["00"]}, names)
    assert all(name in page.text for name in [*names, stem])
    for tag, attributes in page.tags:
        assert tag not in ("script", "link")
        assert not any(key.startswith("on") for key in attributes)
        assert attributes.get("src", attributes.get("href", "#")).startswith(("data:", "#"))


def test_every_one_of_150_classes_has_its_row_and_the_worst_comes_first(tmp_path):
    names = [f"kind{k}" for k in range(150)]
    page = report(tmp_path, random_pairs(3, 150), names)
    rows = re.findall(r"(kind\d+) (?:never predicted )?\d\.\d\d (\d+\.\d) ", page.text)
    assert sorted(name for name, _ in rows) == sorted(names)
    scores = [float(score) for _, score in rows]
    assert scores == sorted(scores) and scores[0] < scores[-1]


def test_curves_survive_a_killed_and_resumed_run(tmp_path):
    rows = [
        {"iteration": 50, "total_loss": 9.0, "train_mIoU": float("nan")},
        {"iteration": 0, "total_loss": 2.0},
        {"iteration": 50, "total_loss": 1.0},
        {"iteration": 100, "total_loss": 0.5, "day/sem_seg/mIoU": 50, "night/sem_seg/mIoU": 25},
    ]
    lines = [json.dumps(row) for row in rows]
    (tmp_path / "metrics.json").write_text("\n".join([lines[0], '{"iteration": 7', *lines[1:]]))
    loss, scores = training_charts(tmp_path / "metrics.json", 40)
    assert loss.lines == {"training": [(0, 0), (WIDTH / 2, HEIGHT / 2), (WIDTH, HEIGHT * 3 / 4)]}
    assert scores.lines == {"day": [(WIDTH, 0)], "night": [(WIDTH, HEIGHT / 2)]}
    assert (loss.level, scores.level) == (None, HEIGHT / 5)
    page = report(tmp_path, random_pairs(1, 3), NAMES, tmp_path / "metrics.json")
    assert [tag for tag, _ in page.tags].count("polyline") == 3


def test_one_wrong_pixel_of_a_large_frame_is_visible_and_enlarged():
    truth, labels = np.zeros((2, 1500, 2000), np.uint8)
    truth[1001, 302] = 1
    image = np.full((1500, 2000, 3), 100, np.uint8)
    matrix = np.array([[truth.size - 1, 0], [1, 0]])
    (_, whole), (caption, detail) = draw_views(image, truth, labels, matrix, info()).items()

    def reddest(panels):
        distance = np.abs(decode(panels["errors"]) - WRONG_COLOR).sum(2)
        assert distance.min() < 150
        return np.array(np.unravel_index(distance.argmin(), distance.shape))

    assert reddest(whole) * 2000 / SIDE == pytest.approx([1001, 302], abs=6)
    left, top = map(int, re.findall(r"\d+", caption))
    assert (reddest(detail) + [top, left]).tolist() == [1001, 302]
    assert decode(whole["truth"])[..., 1].max() > 130 > decode(whole["prediction"])[..., 1].max()


@pytest.mark.parametrize(
    ("pixel", "spec", "shown"),
    [
        ([200, 100, 0], {"bgr": True}, [0, 100, 200]),
        ([160], {"channels": 1, "dtype": "uint16"}, [255] * 3),
        ([100] * 6, {"channels": 6, "dtype": "float32"}, [128] * 3),
    ],
)
def test_every_kind_of_image_is_shown_in_its_own_colours(pixel, spec, shown):
    image = np.full((10, 600, len(pixel)), pixel, spec.get("dtype", "uint8"))
    labels = np.zeros((10, 600), np.uint8)
    panels = draw_views(image, labels, labels, np.array([[6000, 0], [0, 0]]), info(**spec))[""]
    for name in ("picture", "truth", "prediction"):
        assert decode(panels[name])[4, 4] == pytest.approx(shown, abs=3)


def test_what_is_kept_grows_with_neither_the_number_nor_the_size_of_images():
    def kept_bytes(count, side):
        findings, labels = Findings(info()), np.zeros((side, side), np.uint8)
        for index in range(count):
            image = np.zeros((side, side, 3), np.uint8)
            findings.add(f"{index:03d}", image, labels, labels, np.array([[side**2, 0], [0, 0]]))
        return len(pickle.dumps(findings))

    assert kept_bytes(30, SIDE) < 1.01 * kept_bytes(12, SIDE)
    assert kept_bytes(1, 3 * SIDE) < 1.01 * kept_bytes(1, SIDE)
