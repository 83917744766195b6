import functools
import shutil
import threading
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from download_data import DATASETS, main
from PIL import Image

from unet.data.opening import open_data


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.png")}


@pytest.fixture
def home(tmp_path):
    """A repository laid out as the membranes' is, and its zip file."""
    for folder in ("image", "label"):
        path = tmp_path / "home/unet-master/data/membrane/train" / folder
        path.mkdir(parents=True)
        for index in range(30):
            (path / f"{index}.png").write_text(f"{folder} {index}")
    shutil.make_archive(tmp_path / "home/unet", "zip", tmp_path / "home", "unet-master")
    return tmp_path / "home"


@pytest.fixture
def serve(home, monkeypatch):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=home)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def point_at(name):
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            monkeypatch.setitem(DATASETS, "membranes", replace(DATASETS["membranes"], url=url))

        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield point_at
        server.shutdown()


def prepare(source, output):
    return main(["membranes", "--from", str(source), "--output", str(output)])


@pytest.mark.parametrize("source", ["unet.zip", "unet-master", "unet-master/data/membrane/train"])
def test_every_form_of_local_copy_gives_the_same_files(home, tmp_path, source, capsys):
    assert prepare(home / source, tmp_path / "out") == 0
    assert files_in(tmp_path / "out") == files_in(home / "unet-master/data/membrane/train")
    assert "ISBI 2012" in capsys.readouterr().out


def test_camvid_opens_with_its_names_and_void(tmp_path, monkeypatch):
    folders = dict.fromkeys(DATASETS["camvid"].folders, 1)
    monkeypatch.setitem(DATASETS, "camvid", replace(DATASETS["camvid"], folders=folders))
    rng = np.random.default_rng(0)
    for images, masks in folders:
        for folder, shape, top in [(images, (20, 20, 3), 256), (masks, (20, 20), 12)]:
            path = tmp_path / "clone/CamVid" / folder / f"{images}0.png"
            path.parent.mkdir(parents=True)
            Image.fromarray(rng.integers(0, top, shape, np.uint8)).save(path)
    assert main(["camvid", "--from", f"{tmp_path}/clone", "--output", f"{tmp_path}/out"]) == 0
    names = open_data([f"{tmp_path}/out"], []).info.class_names
    assert (len(names), names[0]) == (11, "sky")


def test_a_download_lands_in_detectron2s_data_folder(serve, tmp_path, monkeypatch):
    serve("unet.zip")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "sets"))
    assert main(["membranes"]) == 0
    assert [path.name for path in (tmp_path / "sets").iterdir()] == ["membranes"]
    assert (tmp_path / "sets/membranes/label/29.png").read_text() == "label 29"


def test_a_failed_download_names_the_way_round_it(serve, tmp_path, capsys):
    serve("absent.zip")
    assert main(["membranes", "--output", str(tmp_path / "sets/out")]) == 1
    assert "--from" in capsys.readouterr().err
    assert not any((tmp_path / "sets").iterdir())


@pytest.mark.parametrize(
    ("removed", "message"),
    [("label/7.png", "7.png is in only one"), ("*/7.png", "29 PNG images, not 30")],
)
def test_an_incomplete_copy_is_refused(home, tmp_path, removed, message, capsys):
    for path in home.glob(f"unet-master/data/membrane/train/{removed}"):
        path.unlink()
    assert prepare(home / "unet-master", tmp_path / "out") == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_cut_archive_and_the_wrong_one_are_named(home, tmp_path, capsys):
    (home / "cut.zip").write_bytes((home / "unet.zip").read_bytes()[:999])
    assert prepare(home / "cut.zip", tmp_path / "out") == 1
    assert "cut.zip is neither" in capsys.readouterr().err
    assert main(["camvid", "--from", str(home / "unet.zip"), "--output", str(tmp_path / "o")]) == 1
    assert "lacks the folders train, trainannot" in capsys.readouterr().err


def test_a_used_folder_is_left_alone(home, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/mine.png").write_text("mine")
    assert prepare(home / "unet.zip", tmp_path / "out") == 1
    assert list(files_in(tmp_path / "out").values()) == [b"mine"]
