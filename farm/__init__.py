"""A worker farm for workflows of shell and coding-agent steps.

The names in `__all__` are the whole Python interface. Every module of this package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from farm.client import Client
    from farm.errors import FarmError
    from farm.report import RunReport

__all__ = ["Client", "FarmError", "RunReport"]

_HOMES = {"Client": "farm.client", "FarmError": "farm.errors", "RunReport": "farm.report"}


def __getattr__(name: str) -> Any:
    # On demand, because every command and worker imports this package first.
    if name not in _HOMES:
        raise AttributeError(f"module 'farm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
