"""Install environment.yml into a prefix, with no conda client: `create_env.py PREFIX`."""

import asyncio
import subprocess
import sys
from pathlib import Path

import rattler
import yaml


async def create(prefix: Path) -> None:
    wanted = yaml.safe_load((Path(__file__).parents[1] / "environment.yml").read_text())
    machine = rattler.VirtualPackage.detect()
    has_gpu = any(package.into_generic().name.normalized == "__cuda" for package in machine)
    # Left alone, a solver may pick the CPU builds on a machine with a GPU.
    build = "cuda" if has_gpu else "cpu"
    *packages, from_pypi = wanted["dependencies"]
    specs = [*packages, f"pytorch * {build}*", f"detectron2 * {build}*"]
    print(f"Solving environment.yml with the {build} builds ...", flush=True)
    records = await rattler.solve(wanted["channels"], specs, virtual_packages=machine)
    print(f"Installing {len(records)} packages into {prefix} ...", flush=True)
    await rattler.install(records, prefix)
    subprocess.run(
        [f"{prefix}/bin/python", "-m", "pip", "install", "-q", *from_pypi["pip"]], check=True
    )


if __name__ == "__main__":
    # Packages have the prefix written into them, so a relative one works from one folder only.
    asyncio.run(create(Path(sys.argv[1]).resolve()))
