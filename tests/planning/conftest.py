import pytest
from engine_helpers import write_blocks

from unet.planning import planner, timing


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """A data set, no way to download, and a machine on which a step takes a second."""
    monkeypatch.setattr(planner, "can_download", lambda name: False)
    monkeypatch.setattr(timing, "step_seconds", lambda *args, **kwargs: (1.0, float("inf")))
    monkeypatch.chdir(tmp_path)
    write_blocks(tmp_path / "data")


@pytest.fixture
def launched(offline, monkeypatch):
    """The (config, deadline) of each `unet train`, which then trains nothing."""
    runs = []
    monkeypatch.setattr(timing, "scoring_seconds", lambda *args: timing.Scoring((8, 8), 0, 0, 0))
    monkeypatch.setattr(planner, "fitting_pixels", lambda *args: float("inf"))
    monkeypatch.setattr("unet.api.Job.run", lambda job: runs.append((job.cfg, job.deadline)))
    return runs
