"""The script that installs one conda-forge package: `download.py SPEC PREFIX INDEX`. On failure it prints the cause.

It has a process of its own, since rattler's threads and memory would otherwise stay in one that forks workers.
"""

import asyncio
import os
import shutil
import signal
import sys
from pathlib import Path

import rattler


async def download(spec: str, prefix: Path, index: Path) -> None:
    gateway, machine = rattler.Gateway(cache_dir=index), rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=machine)
    print(f"  downloading {sum(record.size or 0 for record in records) / 1e6:.0f} MB", file=sys.stderr, flush=True)
    packages = prefix / ".packages"  # so that half-unpacked ones go with an unfinished prefix
    await rattler.install(records, prefix, cache_dir=packages, show_progress=sys.stderr.isatty())
    shutil.rmtree(packages)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(download(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:  # rattler's errors share no base class
        print(error, flush=True)
        os._exit(1)
    os._exit(0)  # without waiting for rattler's threads
