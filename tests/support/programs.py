"""Other programs that tests run."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from oarlock.sandbox import programs

_CONDA_PACKAGES = {"helm": "kubernetes-helm"}
_DEBIAN_PACKAGES = {"promtool": ["promtool", "prometheus"]}  # not on conda-forge; its package depends on the release


def program(name, package=None):
    """Return the path of a program on PATH, or else install it into the sandbox's cache."""
    if name in _DEBIAN_PACKAGES:
        return Path(shutil.which(name) or _from_debian(name))
    return programs.find(name, package or _CONDA_PACKAGES.get(name))


def _from_debian(name):
    """Unpack one program from the system's package archive. That needs no root, and starts no service."""
    target = programs.cache_directory() / "programs" / name
    if target.exists():
        return target
    if not shutil.which("apt-get"):
        pytest.skip(f"{name} is not on PATH, and there is no apt-get to fetch it")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        apt = ["apt-get", "-qq", "-o", f"Dir::State::lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
        Path(folder, "lists", "partial").mkdir(parents=True)
        subprocess.run([*apt, "update"], check=False)  # an unrelated source may be broken
        for package in _DEBIAN_PACKAGES[name]:
            subprocess.run([*apt, "download", package], cwd=folder, check=False)
            for archive in Path(folder).glob(f"{package}_*.deb"):
                subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)
            if (found := Path(folder, "usr", "bin", name)).exists():
                return found.rename(target)
    raise FileNotFoundError(f"apt-get could not fetch {name}. Put it on PATH.")
