"""Test operators on a real API server. The fixtures are in `plugin`; these are the types that they give.

pytest imports this package in every project that has Oarlock installed, so the names load only when they are used.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Call", "NotSettled", "Operator"]

if TYPE_CHECKING:
    from oarlock.testing._calls import Call
    from oarlock.testing._operator import NotSettled, Operator
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}._operator"), name)
