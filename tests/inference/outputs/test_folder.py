"""Nothing in an output folder is lost."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from inference_helpers import NAMES, make_image, read_table, save_trained
from PIL import Image

from unet.inference import Predictor, predict_files
from unet.inference.outputs import folder as outputs


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    return Predictor(save_trained(tmp_path_factory.mktemp("model") / "model.pth"), device="cpu")


@pytest.fixture
def predict(predictor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*inputs, output="out"):
        assert not predict_files(predictor, inputs, output).problems

    return run


def save(path, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_image(24, 31, seed=seed)).save(path)
    return path


def correct(path):
    mask = Image.open(path)
    mask.paste(1, (0, 0, 20, 20))
    mask.save(path)
    return Path(path).read_bytes()


def listed(folder="out"):
    return [(r["image"], r["mask"], r["status"]) for r in read_table(Path(folder, "areas.csv"))][
        ::3
    ]


def test_a_corrected_mask_stays_and_the_new_one_lies_apart(predict, predictor, capsys):
    predict(save("in/a.png"), save("in/b.png"))
    corrected = correct("out/masks/a.png")
    predict(save("in/b.png", 1))
    assert [status for *_, status in listed()] == ["edited", "current"]
    for seed in (2, 3):
        predict(save("in/a.png", seed))
        assert "Kept masks/a.png" in capsys.readouterr().err
        assert Path("out/masks/a.png").read_bytes() == corrected
        assert listed()[0] == ("in/a.png", "masks.new/a.png", "alternative")
        assert np.array_equal(Image.open("out/masks.new/a.png"), predictor("in/a.png"))
    assert np.array_equal(Image.open("out/masks/b.png"), predictor("in/b.png"))
    assert [path.parent.name for path in Path("out").glob("*/a.jpg")] == ["overlays.new"]

    again = correct("out/masks.new/a.png")
    predict("in")
    assert Path("out/masks.new/a.png").read_bytes() == again
    assert listed()[0][1] == "masks.new2/a.png"
    Path("out/masks/a.png").unlink()
    predict("in")
    assert listed()[0] == ("in/a.png", "masks/a.png", "current")


def test_an_edited_table_and_overlay_are_kept(predict):
    predict(save("a.png"))
    for number in ("", "2"):
        for path in ("out/areas.csv", "out/overlays/a.jpg"):
            Path(path).write_text(f"notes {number}")
        predict("a.png")
        assert Path(f"out/areas.old{number}.csv").read_text() == f"notes {number}"
        assert Path("out/overlays/a.jpg").read_text() == f"notes {number}"
    assert listed() == [("a.png", "masks/a.png", "current")]


def test_another_folders_image_gets_a_name_of_its_own(predict, predictor):
    for seed, day in enumerate(["monday", "tuesday", "may/tuesday", "tuesday", "monday"]):
        predict(save(f"{day}/a.jpg", seed))
    assert [row[:2] for row in listed()] == [
        ("monday/a.jpg", "masks/a.png"),
        ("tuesday/a.jpg", "masks/tuesday/a.png"),
        ("may/tuesday/a.jpg", "masks/tuesday/a~2.png"),
    ]
    assert all(np.array_equal(Image.open(f"out/{m}"), predictor(i)) for i, m, _ in listed())


def test_images_and_outputs_may_move(predict):
    predict(save("in/a.jpg"))
    shutil.move("in", "moved")
    shutil.copytree("out", "copy", copy_function=shutil.copy)
    predict("moved", output="copy")
    assert listed("copy") == [("moved/a.jpg", "masks/a.png", "current")]


def test_predictions_at_once_lose_nothing(predict, predictor):
    images = [save(f"{day}/{name}.png", day + name) for day in range(3) for name in range(4)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(predict, "012"))
    assert sorted(image for image, *_ in listed()) == images
    assert all(np.array_equal(Image.open(f"out/{m}"), predictor(i)) for i, m, _ in listed())


def test_a_kill_between_any_two_writes_is_made_good(predict, predictor, monkeypatch):
    predict(save("a.png"))
    moments, put, move = [], outputs.Record.put, shutil.move

    def after(function):
        def copying(*arguments):
            function(*arguments)
            moments.append(shutil.copytree("out", f"killed{len(moments)}"))

        return copying

    with monkeypatch.context() as patch:
        patch.setattr(outputs.Record, "put", after(put))
        patch.setattr(shutil, "move", after(move))
        predict(save("a.png", 1))
    for folder in moments:
        rows, mask = read_table(Path(folder, "areas.csv")), Image.open(f"{folder}/masks/a.png")
        assert rows[0]["status"] == "stale" or int(rows[0]["pixels"]) == mask.histogram()[0]
        with open(f"{folder}/.unet-predict.jsonl", "a") as record:
            record.write('\n{"name":"a","ima')
        predict(save("a.png", 2), output=folder)
        assert listed(folder) == [("a.png", "masks/a.png", "current")]
        assert {p.name for p in Path(folder).iterdir()} == {p.name for p in Path("out").iterdir()}


def test_a_folder_with_no_record_loses_nothing(predict, predictor):
    Path("out/masks").mkdir(parents=True)
    Path("out/.unet-predict").write_text("`unet predict` may overwrite its files.\n")
    table = "image,mask,class_id,class,pixels,share,regions\n"
    for name in "abcd":
        save(f"in/{name}.png")
        save(f"out/overlays/{name}.jpg")
        Image.new("P", (31, 24)).save(f"out/masks/{name}.png")
        for i, pixels in enumerate([31 * 24, 0, 0] if name != "d" else []):
            table += f"in/{name}.png,masks/{name}.png,{i},{NAMES[i]},{pixels},0,1\n"
    Path("out/areas.csv").write_text(table)
    corrected = correct("out/masks/b.png")
    before = {path.read_bytes() for path in Path("out").rglob("*.*")}

    predict("in/a.png", "in/b.png", "in/d.png")
    assert before <= {path.read_bytes() for path in Path("out").rglob("*.*") if path.is_file()}
    assert Path("out/masks/b.png").read_bytes() == corrected
    assert np.array_equal(Image.open("out/masks/a.png"), predictor("in/a.png"))
    masks = [mask for _, mask, _ in listed()]
    assert masks == ["masks/a.png", "masks.new/b.png", "masks/c.png", "masks.new/d.png"]


def test_the_longest_names(predict):
    names = ["a" * 247 + ".png", "b" * 251 + ".png", "b" * 251 + ".bmp", "é" * 125 + ".png"]
    for name in names + ["é" * 125 + ".bmp"]:
        save(f"in/{name}")
    predict("in")
    predict("in")
    assert len({mask for _, mask, _ in listed()}) == 5 == len(list(Path("out/masks").iterdir()))
    assert Path("out/masks", names[0]).exists()
