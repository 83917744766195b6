import pytest
from engine_helpers import Runs


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path)
