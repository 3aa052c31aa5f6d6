"""Installs conda-forge's packages into a folder, with no conda: conda_forge.py FOLDER SPEC... [--platform win-64]."""

import argparse
import asyncio
import os
from pathlib import Path

import rattler


async def install(folder, specs, platform):
    here = {"virtual_packages": rattler.VirtualPackage.detect()}
    there = {"platforms": [platform, "noarch"], "virtual_packages": [windows()]} if platform else here
    cache = folder.parent / "downloads"
    records = await rattler.solve(["conda-forge"], specs, gateway=rattler.Gateway(cache_dir=cache), **there)
    target = rattler.Subdir(platform) if platform else None
    await rattler.install(records, folder, cache_dir=cache, platform=target, show_progress=False)


def windows():
    return rattler.GenericVirtualPackage(rattler.PackageName("__win"), rattler.Version("10"), rattler.BuildString("0"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--platform", choices=["win-64"])
    arguments = parser.parse_args()
    asyncio.run(install(arguments.folder.absolute(), arguments.specs, arguments.platform))
    os._exit(0)  # rattler's threads can abort an interpreter that shuts down in the usual way.
