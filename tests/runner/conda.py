"""Installs packages from conda-forge with no conda program: `conda.py FOLDER NAME=VERSION...`."""

import asyncio
import os
import sys

import rattler


async def install(folder: str, packages: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    # rattler's threads still run here, and can crash an interpreter that shuts down.
    os._exit(0)
