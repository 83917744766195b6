import threading

import numpy as np
import pytest
from inference_helpers import COLORS, count_regions, make_image, make_info, read_table, save_trained
from PIL import Image

from unet.inference import Predictor, Segmenter, files
from unet.inference.outputs.drawing import overlay
from unet_command import main


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    info = make_info(names=["background", "=1+1", '划痕, "deep"'])
    return save_trained(tmp_path_factory.mktemp("model") / "model.pth", info=info)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, size=(24, 31), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_image(*size, seed=seed)).save(path)
    return path


def predict(weights, *arguments, output="out"):
    return main(["predict", str(weights), *arguments, "--output", output])


def listing(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def test_a_folder_of_mixed_sizes(weights, tmp_path, capsys):
    sizes = {"a.b.JPG": (40, 57), "sub/零件 1.png": (33, 20), "z.bmp": (1, 1)}
    for name, size in sizes.items():
        save(tmp_path / "=in" / name, size)
    assert predict(weights, "=in", "--probabilities") == 0
    assert "3/3" in capsys.readouterr().err

    predictor, rows = Predictor(weights), read_table(tmp_path / "out/areas.csv")
    assert [row["class"] for row in rows] == ["background", "'=1+1", '划痕, "deep"'] * 3
    for index, name in enumerate(sizes):
        source, stem = tmp_path / "=in" / name, name.rpartition(".")[0]
        mask, labels = Image.open(tmp_path / f"out/masks/{stem}.png"), predictor(source)
        assert mask.mode == "P" and np.array_equal(mask, labels)
        assert np.array_equal(mask.convert("RGB"), np.array(COLORS)[labels])
        scores = np.load(tmp_path / f"out/probabilities/{stem}.npy")
        assert np.array_equal(scores, predictor.probabilities(source))
        drawn = np.array(Image.open(tmp_path / f"out/overlays/{stem}.jpg"))
        expected = overlay(np.array(Image.open(source)), labels, predictor.info)
        np.testing.assert_allclose(drawn.mean((0, 1)), expected.mean((0, 1)), atol=3)
        for class_id, row in enumerate(rows[3 * index : 3 * index + 3]):
            assert (row["image"], row["mask"]) == (f"'=in/{name}", f"masks/{stem}.png")
            assert int(row["pixels"]) == (labels == class_id).sum()
            assert float(row["share"]) == pytest.approx((labels == class_id).mean(), abs=1e-7)
            assert int(row["regions"]) == count_regions(labels, class_id)


def test_bad_inputs_are_named_and_the_rest_are_done(weights, tmp_path, capsys):
    for name in ("a.png", "cut.jpg", "z.png"):
        save(tmp_path / "in" / name, (90, 90))
    (tmp_path / "in/z.png").rename(tmp_path / "in/z.tif")  # Misnamed, but readable
    assert predict(weights, "in", "--no-overlays") == 0
    (tmp_path / "in/cut.jpg").write_bytes((tmp_path / "in/cut.jpg").read_bytes()[:1500])
    (tmp_path / "in/empty.tif").touch()
    Image.fromarray(np.zeros((9, 9), np.uint16)).save(tmp_path / "in/deep.png")
    (tmp_path / "bare").mkdir()

    assert predict(weights, "in", "absent.png", "bare", "--no-overlays") == 1
    errors = capsys.readouterr().err
    assert all(n in errors for n in ("cut.jpg", "empty.tif", "deep.png", "absent.png", "bare"))
    assert listing(tmp_path / "out/masks") == ["a.png", "cut.png", "z.png"]
    statuses = [row["status"] for row in read_table(tmp_path / "out/areas.csv")]
    assert statuses[::3] == ["current", "stale", "current"] and "stale" in errors


def test_a_file_that_cannot_be_written_is_named(weights, tmp_path, capsys):
    save(tmp_path / "in/a.png")
    assert predict(weights, "in") == 0
    save(tmp_path / "in/sub/b.png")
    (tmp_path / "out/masks/sub").touch()
    assert predict(weights, "in") == 1
    assert "in/sub/b.png" in capsys.readouterr().err
    assert len(read_table(tmp_path / "out/areas.csv")) == 3


def test_no_inputs_make_no_folder(weights, tmp_path, capsys):
    assert predict(weights, "absent") == 1
    assert "absent" in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("given", ["out/masks", "out/masks/a.png", "links"])
def test_an_input_is_never_overwritten(given, weights, tmp_path, capsys):
    assert predict(weights, str(save(tmp_path / "a.png"))) == 0
    before = save(tmp_path / "out/masks/a.png").read_bytes()
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.png").symlink_to(tmp_path / "out/masks/a.png")
    assert predict(weights, given) == 1
    assert "is an input" in capsys.readouterr().err
    assert (tmp_path / "out/masks/a.png").read_bytes() == before


def test_a_data_sets_masks_are_never_overwritten(weights, tmp_path, capsys):
    save(tmp_path / "data/images/a.jpg")
    before = save(tmp_path / "data/masks/a.png").read_bytes()
    assert predict(weights, "data/images", output="data") == 1
    assert "data/masks" in capsys.readouterr().err
    assert (tmp_path / "data/masks/a.png").read_bytes() == before


@pytest.mark.parametrize("output", ["in", "in/out"])
def test_a_second_run_does_not_segment_the_first_ones_outputs(output, weights, tmp_path):
    save(tmp_path / "in/a.png")
    assert predict(weights, "in", output=output) == 0
    first = listing(tmp_path)
    assert predict(weights, "in", output=output) == 0
    assert listing(tmp_path) == first


def test_opts_choose_the_mode(weights, tmp_path):
    source = save(tmp_path / "a.png", (50, 50))
    opts = ["TEST.MODE", "slide", "TEST.CROP_SIZE", "(16, 16)", "TEST.STRIDE", "(16, 16)"]
    assert predict(weights, "a.png", "--opts", *opts) == 0
    mask = np.array(Image.open(tmp_path / "out/masks/a.png"))
    assert np.array_equal(mask, Predictor(weights, opts)(source))
    assert not np.array_equal(mask, Predictor(weights)(source))


def test_more_than_256_classes(tmp_path):
    weights = save_trained(tmp_path / "m.pth", info=make_info(names=list(map(str, range(999)))))
    labels = Predictor(weights)(save(tmp_path / "a.png"))
    assert predict(weights, "a.png") == 0 and labels.max() > 255
    assert np.array_equal(Image.open(tmp_path / "out/masks/a.png"), labels)


def test_reading_computing_and_writing_overlap(weights, tmp_path, monkeypatch):
    for name in "abc":
        save(tmp_path / f"in/{name}.png")
    all_at_once = threading.Barrier(3, timeout=60)

    def meet_at_call(owner, name, number):
        original, calls = getattr(owner, name), iter(range(9))

        def waiting(*arguments):
            if next(calls) == number:
                all_at_once.wait()
            return original(*arguments)

        monkeypatch.setattr(owner, name, waiting)

    meet_at_call(files, "write_png_mask", 0)
    meet_at_call(Segmenter, "labels", 1)
    meet_at_call(Predictor, "read", 2)
    assert predict(weights, "in") == 0
