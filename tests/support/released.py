"""Earlier releases, taken from the repository's history, for a fleet to run in place of the working tree."""

import os
import subprocess
import tempfile
import tomllib
from pathlib import Path

import pytest

RELEASES = [
    "78326c5c051e8fc177bdd30dc21ae4c7edaa68e4",
]
"""The commit of each release that must upgrade to the working tree."""

_ROOT = Path(__file__).resolve().parents[2]


class Release:
    """A commit's package, laid out in `directory` as its wheel would be. It uses this environment's dependencies."""

    def __init__(self, commit, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.banner = f"This is Oarlock as of {commit}."
        with tempfile.TemporaryDirectory(dir=self.directory) as tree:
            subprocess.run(["tar", "-x", "-C", tree], input=_archive(commit), check=True)
            project = tomllib.loads(Path(tree, "pyproject.toml").read_text())
            for package, folder in sorted(project["tool"]["setuptools"]["package-dir"].items()):
                Path(tree, folder).rename(self.directory.joinpath(*package.split(".")))
        # The one change. A watcher runs no handler, so only its log can tell which code it is.
        with (self.directory / "oarlock" / "__init__.py").open("a") as file:
            file.write(f"\nprint({self.banner!r}, file=__import__('sys').stderr)\n")

    def env(self, fleet):
        """The `env=` with which a command of this fleet runs the release."""
        return {"PYTHONPATH": os.pathsep.join([str(self.directory), fleet.environment()["PYTHONPATH"]])}


def _archive(commit):
    done = subprocess.run(["git", "-C", _ROOT, "archive", commit], capture_output=True, check=False)
    if done.returncode:
        pytest.fail(
            f"The release {commit[:7]} is not in this checkout's history. Use a full clone, or run "
            f"`git fetch --unshallow` in a shallow one.\ngit said: {done.stderr.decode().strip()}",
            pytrace=False,
        )
    return done.stdout
