from pathlib import Path

import pytest

from unet.inference.jobs import find_jobs


@pytest.mark.parametrize(
    ("files", "inputs", "names"),
    [
        (["d/a.b.jpg", "d/s/A.JPG", "d/._a.png", "d/notes.txt"], ["d"], ["a.b", "s/A"]),
        (["d/a.jpg", "d/a.png", "d/b.png"], ["d"], ["a.jpg", "a.png", "b"]),
        (["x/a.jpg", "y/b.jpg"], ["x/a.jpg", "y"], ["a", "b"]),
        (["x/a.jpg", "y/a.jpg", "y/b.jpg"], ["x", "y"], ["x/a", "y/a", "y/b"]),
        (["x/a.jpg", "y/a.png"], ["x/a.jpg", "y/a.png"], ["x/a", "y/a"]),
        (["d/a.jpg"], ["d", "d/a.jpg", "./d/../d"], ["a"]),
        (["d/a.jpg", "d/a.jpg.png", "d/a.png"], ["d"], ["a.jpg", "a.jpg~2", "a.png"]),
        (["d/A.jpg", "d/a.png"], ["d"], ["A.jpg", "a.png"]),
    ],
)
def test_every_input_has_a_name_of_its_own(files, inputs, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    jobs, problems = find_jobs(inputs, skip=[])
    assert ([job.name for job in jobs], problems) == (names, [])
