"""What the package loads, and what it leaves as the host program had it."""

import subprocess
import sys
import textwrap

import torch
from data_helpers import read_image
from engine_helpers import At
from inference_helpers import save_trained
from PIL import Image


def run(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_reading_tiling_counting_and_writing_need_no_pytorch(tmp_path):
    code = """
        import sys
        from pathlib import Path
        import numpy as np
        from unet import Predictor
        from unet.inference import BlendingTiler, ExactTiler, predict_files
        from unet.inference.outputs.writers import write_png_mask
        from unet.inference.tiling import join_bands
        from unet.io.images import ImageSpec, read_raster
        from unet.metadata.info import DataInfo
        from unet.regions.counting import RegionCounter

        image = np.zeros((50, 70, 1), np.uint8)
        image[5:20, 5:60] = image[30:, 10:15] = 1
        for tiler in (ExactTiler(400, 2, 2), BlendingTiler((16, 24), (12, 16), 2000)):
            labels = join_bands(tiler.bands(lambda tiles: tiles[..., 0], image), 50)
            assert abs(labels - image[..., 0]).max() < 1e-5
        counter = RegionCounter(2)
        counter.add(image[..., 0])
        assert counter.regions.tolist() == [1, 2]
        info = DataInfo(ImageSpec(1, "uint8"), ["a", "b"], [(0, 0, 0)] * 2, 255, [0], [1], 255)
        write_png_mask(Path(sys.argv[1]), image[..., 0], info)
        assert (read_raster(sys.argv[1]).pixels == image).all()
        assert not {"torch", "detectron2"} & set(sys.modules)
    """
    run(code, tmp_path / "mask.png")


def test_a_predictor_leaves_the_hosts_settings_alone(tmp_path):
    code = """
        import sys
        import numpy as np, torch
        from PIL import Image
        Image.MAX_IMAGE_PIXELS = 1234
        torch.use_deterministic_algorithms(True, warn_only=True)
        import unet
        assert unet.UnetTrainer
        unet.Predictor(sys.argv[1], ["SOLVER.EAGER", False])(np.zeros((9, 9, 3), "u1"))
        assert Image.MAX_IMAGE_PIXELS == 1234 and torch.get_deterministic_debug_mode() == 1
        assert unet.keep_freed_memory.cache_info().currsize == 0
    """
    run(code, save_trained(tmp_path / "model.pth"))


def test_pillows_limit_does_not_refuse_our_images(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    for name, mode in (("a.png", "P"), ("a.jpg", "RGB"), ("a.bmp", "L")):
        Image.new(mode, (30, 20)).save(tmp_path / name)
        assert read_image(tmp_path / name).shape[:2] == (20, 30)


def test_training_restores_the_choice_of_kernels(runs, device):
    runs.train(MODEL__DEVICE=device, SOLVER__DETERMINISTIC=True, hooks=[At(2, choose_kernels)])
    assert not (torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.benchmark)


def choose_kernels(trainer):
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = True
