"""compose.yaml as conda-forge's docker-compose reads it. No container engine is asked.

`python -m tests.support.compose` installs the program up front.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[2]
VERSION = "5.5.1"
SECRETS = {
    "POSTGRES_PASSWORD": "postgres0password",
    "REDIS_PASSWORD": "redis0password",
    "FARM_OWNER_TOKEN": "the-owners-token",
    "FARM_WORKER_TOKEN": "the-workers-token",
    "FLOWER_PASSWORD": "flowers-password",
}

_PREFIX = ROOT / ".tools" / f"docker-compose-{VERSION}"


def do_without(reason):
    """A skip on a laptop, and a failure in CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        do_without(f"{', '.join(missing)} is not installed")


def run_config(variables):
    """`docker-compose config` with these in .env, on a copy, so that no .env or worker.env of the user's is read."""
    if not _PREFIX.exists():
        installer = subprocess.run([sys.executable, "-m", __name__], cwd=ROOT, capture_output=True, text=True)
        if not _PREFIX.exists():
            do_without(installer.stderr)
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(ROOT / "compose.yaml", directory)
        filled = "".join(f"{name}={value}\n" for name, value in variables.items())
        Path(directory, ".env").write_text((ROOT / ".env.example").read_text() + filled)
        command = [_PREFIX / "bin/docker-compose", "config", "--format", "json"]
        return subprocess.run(command, cwd=directory, env={"HOME": directory}, capture_output=True, text=True)


def services(**variables):
    config = run_config(SECRETS | variables)
    assert (config.returncode, config.stderr) == (0, "")
    return json.loads(config.stdout)["services"]


async def _install():
    import rattler

    _PREFIX.parent.mkdir(exist_ok=True)
    with FileLock(f"{_PREFIX}.lock"), tempfile.TemporaryDirectory(dir=_PREFIX.parent) as name:
        if _PREFIX.exists():
            return
        scratch = Path(name)
        records = await rattler.solve(
            ["conda-forge"],
            [f"docker-compose =={VERSION}"],
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            scratch / "prefix",
            cache_dir=scratch / "packages",
            alternative_target_prefix=_PREFIX,
            execute_link_scripts=False,
            show_progress=False,
        )
        (scratch / "prefix").rename(_PREFIX)


if __name__ == "__main__":
    try:
        asyncio.run(_install())
    except Exception as error:  # rattler's errors share no base class
        print(f"docker-compose cannot be installed from conda-forge: {error}", file=sys.stderr, flush=True)
    # rattler's threads may still be calling into the interpreter.
    os._exit(not _PREFIX.exists() and os.environ.get("CI") == "true")
