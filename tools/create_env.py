"""Install environment.yml into a prefix, with no conda client: `create_env.py PREFIX`."""

import asyncio
import subprocess
import sys
from pathlib import Path

import rattler
import yaml
from rattler.exceptions import SolverError


async def solve(channels: list[str], packages: list[str]) -> list[rattler.RepoDataRecord]:
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())

    async def with_builds(build: str) -> list[rattler.RepoDataRecord]:
        print(f"Solving environment.yml with the {build} builds ...", flush=True)
        # Left alone, a solver may pick the CPU builds on a machine with a GPU.
        specs = [*packages, f"pytorch * {build}*", f"detectron2 * {build}*"]
        return await rattler.solve(channels, specs, virtual_packages=machine)

    if any(package.into_generic().name.normalized == "__cuda" for package in machine):
        try:
            return await with_builds("cuda")
        except SolverError as error:
            print(f"{error}\nWarning: no CUDA builds suit this machine. The GPU will not be used.")
    return await with_builds("cpu")


async def create(prefix: Path) -> None:
    wanted = yaml.safe_load((Path(__file__).parents[1] / "environment.yml").read_text())
    *packages, from_pypi = wanted["dependencies"]
    records = await solve(wanted["channels"], packages)
    print(f"Installing {len(records)} packages into {prefix} ...", flush=True)
    await rattler.install(records, prefix)
    pip = [f"{prefix}/bin/python", "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, *from_pypi["pip"]], check=True)


if __name__ == "__main__":
    # Packages have the prefix written into them, so a relative one works from one folder only.
    asyncio.run(create(Path(sys.argv[1]).resolve()))
