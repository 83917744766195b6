import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in ("projects", "configs"):
        leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(ROOT / folder, source / folder, ignore=leftovers)
    (source / "data/dataset").mkdir(parents=True)
    (source / "data/dataset/private.yaml").write_text("a user's own data")
    for path in [ROOT / "setup.py", ROOT / "LICENSE", *ROOT.glob("data/*.yaml")]:
        shutil.copy(path, source / path.relative_to(ROOT))
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/detectron2_unet-*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_all_source_templates_configs_and_descriptions(wheel):
    places = [
        ("projects/unet", "**/*.*", "unet"),
        ("configs", "**/*.*", "unet/shipped_configs"),
        ("data", "*.yaml", "unet/shipped_data"),
    ]
    expected = {
        f"{place}/{path.relative_to(ROOT / folder)}"
        for folder, pattern, place in places
        for path in (ROOT / folder).glob(pattern)
        if "__pycache__" not in path.parts
    }
    packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == expected | {"unet_command.py"}


def test_the_wheel_gives_the_command_and_leaves_the_users_builds_alone(wheel):
    def read(suffix):
        return wheel.read(next(name for name in wheel.namelist() if name.endswith(suffix)))

    assert b"unet = unet_command:main" in read("entry_points.txt")
    required = message_from_bytes(read("METADATA")).get_all("Requires-Dist")
    assert "jinja2" in required
    assert not [name for name in required if name.startswith(("detectron2", "torch", "opencv"))]
