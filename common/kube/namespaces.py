"""The names and globs given with `-n`."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache


def is_literal(pattern: str) -> bool:
    """Whether the pattern is one namespace's name, which can be watched without listing the namespaces."""
    return not any(character in pattern for character in "*?[!,")


def matches(patterns: Iterable[str], namespace: str | None) -> bool:
    """Whether any pattern takes in the namespace. No patterns mean all, and cluster-scoped objects always match."""
    patterns = tuple(patterns)
    return not patterns or not namespace or any(_matches(pattern, namespace) for pattern in patterns)


@lru_cache(maxsize=1024)
def _matches(pattern: str, namespace: str) -> bool:
    """In `app-*, !*-test-*, *-test-1` the first glob sets the bounds, and within them the last that fits decides."""
    globs = [glob.strip() for glob in pattern.split(",") if glob.strip()]
    if not globs:
        return False
    if globs[0].startswith("!"):
        globs.insert(0, "*")
    if not fnmatchcase(namespace, globs[0]):
        return False
    deciding = next(glob for glob in reversed(globs) if fnmatchcase(namespace, glob.removeprefix("!")))
    return not deciding.startswith("!")
