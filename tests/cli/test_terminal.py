import logging

import cv2
import numpy as np
import pytest
import torch

from unet.engine.run import logs
from unet.errors import UserError
from unet_command import main


def run(monkeypatch, action):
    monkeypatch.setattr("unet.cli.export.run", lambda args: action())
    return main(["export", "model.pth", "--output", "model.onnx"])


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("action", "what"),
    [
        (lambda: np.empty(2**60, np.uint8), "machine"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), "machine"),
        (lambda: cv2.resize(np.zeros((1, 1), np.uint8), (2**30, 2**30)), "machine"),
        (lambda: fail(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")), "GPU"),
        (lambda: fail(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")), "GPU"),
    ],
)
def test_a_full_memory_ends_with_one_line(monkeypatch, capsys, action, what):
    assert run(monkeypatch, action) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Error: The {what} ran out of memory.")


def test_other_failures_are_not_taken_for_it(monkeypatch):
    with pytest.raises(RuntimeError, match="shapes"):
        run(monkeypatch, lambda: fail(RuntimeError("shapes differ")))


def test_numpys_warnings_are_hidden(monkeypatch, recwarn):
    monkeypatch.setattr("sys.warnoptions", [])
    run(monkeypatch, lambda: np.mean([]))
    assert not recwarn.list


def test_control_characters_are_shown_as_escapes(monkeypatch, capsys, tmp_path):
    name, shown = "é\x1b[2J\r", r"é\x1b[2J\r"
    logs.start_log()
    logs.open_log_file(tmp_path)
    logging.getLogger("unet").info("Class %s", name)
    logs.close_log_file()
    run(monkeypatch, lambda: fail(UserError(name)))
    for text in (*capsys.readouterr(), (tmp_path / "log.txt").read_text()):
        assert text.endswith(f" {shown}\n")
