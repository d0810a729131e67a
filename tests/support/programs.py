"""Other programs that tests run."""

from oarlock.sandbox import programs

_PACKAGES = {"helm": "kubernetes-helm", "promtool": "prometheus"}


def program(name, package=None):
    """Return the path of a program on PATH, or else install it from conda-forge into the sandbox's cache."""
    return programs.find(name, package or _PACKAGES.get(name))
