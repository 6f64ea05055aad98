"""Cgroups for a test, beneath the one that it is in."""

import pytest

from farm.worker.processes.cgroups import Cgroups, NoCgroups
from tests.support.selection import needs


@needs("root")
def claimed_cgroups(processes=4096):
    try:
        return Cgroups.claim(processes)
    except NoCgroups as cause:
        pytest.skip(f"no cgroups can be made here: {cause}")
