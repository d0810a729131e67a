"""The interface of kopf, on the engine of Oarlock. `install()` makes `import kopf` give it."""

from oarlock.kopf._dialect import dialect
from oarlock.kopf._importer import imported, install

__all__ = ["dialect", "imported", "install"]
