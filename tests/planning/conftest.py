import pytest
from engine_helpers import write_blocks

from unet.errors import UserError
from unet.modeling.encoders.timm_encoder import TimmEncoder
from unet.planning import planner


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """A data set, no way to download, and a machine on which a step takes a second."""

    def refuse(self):
        raise UserError("no network")

    monkeypatch.setattr(TimmEncoder, "load_published_weights", refuse)
    monkeypatch.setattr(planner, "step_seconds", lambda *args, **kwargs: (1.0, float("inf")))
    monkeypatch.chdir(tmp_path)
    write_blocks(tmp_path / "data")


@pytest.fixture
def launched(offline, monkeypatch):
    """The (config, deadline) of each `unet train`, which then trains nothing."""
    runs = []
    monkeypatch.setattr(planner, "evaluation_seconds", lambda *args: (0.0, 0.0))
    monkeypatch.setattr(planner, "fitting_pixels", lambda *args: float("inf"))
    monkeypatch.setattr("unet.api.Job.run", lambda job: runs.append((job.cfg, job.deadline)))
    return runs
