"""Programs from conda-forge that tests run, kept under .tools.

`python -m tests.support.tools [NAME...]` installs them up front.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.selection import needs

ROOT = Path(__file__).parents[2]
VERSIONS = {
    "docker-compose": "5.5.1",
    "git": "2.56.0",
    "gitea": "1.25.5",
    "otel-tui": "0.7.1",
    "beads": "0.62.0",
    "temporalio-cli": "1.7.0",
    "nodejs": "22.22.3",
}
ON_DEMAND = {"temporalio-cli", "nodejs"}  # for the benchmarks, and where the system's Node is too old


def on_path(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


@needs("tools")
def require(*programs):
    for program in programs:
        on_path(program)


@needs("tools")
def tool(name, program):
    return installed(name) / program


def installed(name):
    """The directory of its programs."""
    if not _prefix(name).exists():
        installer = subprocess.run([sys.executable, "-m", __name__, name], cwd=ROOT, capture_output=True, text=True)
        if not _prefix(name).exists():
            pytest.skip(installer.stderr)
    return _prefix(name) / "bin"


def _prefix(name):
    return ROOT / ".tools" / f"{name}-{VERSIONS[name]}"


async def _install(name):
    import rattler

    prefix = _prefix(name)
    prefix.parent.mkdir(exist_ok=True)
    with FileLock(f"{prefix}.lock"), tempfile.TemporaryDirectory(dir=prefix.parent) as directory:
        if prefix.exists():
            return
        scratch = Path(directory)
        records = await rattler.solve(
            ["conda-forge"],
            [f"{name} =={VERSIONS[name]}"],
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            [record for record in records if name != "gitea" or record.name.normalized == name],  # not a second git
            scratch / "prefix",
            cache_dir=scratch / "packages",
            alternative_target_prefix=prefix,
            execute_link_scripts=False,
            show_progress=False,
        )
        (scratch / "prefix").rename(prefix)


if __name__ == "__main__":
    names = sys.argv[1:] or [name for name in VERSIONS if name not in ON_DEMAND]
    for name in names:
        try:
            asyncio.run(_install(name))
        except Exception as error:  # rattler's errors share no base class
            print(f"{name} cannot be installed from conda-forge: {error}", file=sys.stderr, flush=True)
    # rattler's threads may still be calling into the interpreter.
    os._exit(0)
