"""Finding the servers' programs, and installing the missing ones from conda-forge into the user's cache."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from oarlock.common.errors import UsageError
from oarlock.sandbox.errors import missing_extra

_PACKAGES = {
    "etcd": "etcd",
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "kubectl": "kubernetes-client",
    "redis-server": "redis-server",
}
_VERSIONS = {"kubernetes-server": "1.34.*", "kubernetes-client": "1.34.*", "redis-server": ">=7", "etcd": ">=3.4.16"}


def find(program: str, package: str | None = None) -> Path:
    """Return a program from KUBEBUILDER_ASSETS, PATH or the cache, installing its conda-forge package if need be."""
    for path in (os.environ.get("KUBEBUILDER_ASSETS"), os.environ.get("PATH")):
        if path and (found := shutil.which(program, path=path)):
            return Path(found).absolute()
    return install(program, package)


def install(program: str, package: str | None = None) -> Path:
    """Return the cache's copy of a program, installing it on first use."""
    package = package or _PACKAGES.get(program, program)
    prefix = cache_directory() / "programs" / package
    executable, complete = prefix / "bin" / program, prefix / ".complete"
    spec = f"{package} {_VERSIONS.get(package, '*')}"

    def installed() -> bool:
        return complete.exists() and complete.read_text() == spec and executable.exists()

    try:
        if not installed():
            prefix.parent.mkdir(parents=True, exist_ok=True)
            # Programs have their prefix built in, so they cannot be installed aside and then moved into place.
            with open(prefix.parent / ".lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not installed():
                    shutil.rmtree(prefix, ignore_errors=True)
                    asyncio.run(_download(program, spec, prefix))
                    complete.write_text(spec)
    except OSError as error:
        raise UsageError(f"Cannot install {program}: {error}. Set OARLOCK_CACHE_DIR to a writable folder.") from None
    if not executable.exists():
        raise UsageError(f"The conda-forge package {package} has no {program}. Put that program on PATH.")
    return executable


def cache_directory() -> Path:
    if chosen := os.environ.get("OARLOCK_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oarlock"


async def _download(program: str, spec: str, prefix: Path) -> None:
    try:
        import rattler  # optional, and slow to load
    except ImportError:
        raise missing_extra(f"There is no suitable {program} on PATH. Install it yourself; downloading it") from None

    print(f"Installing {program} from conda-forge into {prefix} (first use only)...", file=sys.stderr, flush=True)
    downloads = cache_directory() / "downloads"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"  downloading {megabytes:.0f} MB", file=sys.stderr, flush=True)
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty())
    except Exception as error:  # rattler's errors share no base class
        raise UsageError(
            f"Cannot install {program} from conda-forge: {error}\nCheck the network, or put {program} on PATH."
        ) from error
