"""GitHub's published schemas and example webhooks, from its makers' npm packages, kept under .tools.

`python -m tests.support.github_specs` fetches them up front.
"""

import json
import shutil
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.selection import needs
from tests.support.tools import ROOT

_FILES = {
    "openapi": ("24.0.0", "package/generated/api.github.com.json"),
    "graphql-schema": ("15.26.1", "package/schema.json"),
    "webhooks-examples": ("7.6.1", "package/api.github.com/index.json"),
}


@needs("tools")
@cache
def published(name):
    if not _fetch(name):
        pytest.skip(f"npm cannot fetch @octokit/{name}")
    return json.loads(_path(name).read_bytes())


def _path(name):
    return ROOT / ".tools" / f"github-{name}-{_FILES[name][0]}.json"


def _fetch(name):
    (version, member), path = _FILES[name], _path(name)
    path.parent.mkdir(exist_ok=True)
    with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(dir=path.parent) as directory:
        if not path.exists() and shutil.which("npm"):
            subprocess.run(
                ["npm", "pack", "--silent", f"@octokit/{name}@{version}"], cwd=directory, capture_output=True
            )
            for package in Path(directory).glob("*.tgz"):
                with tarfile.open(package, "r|gz") as archive:  # as a stream, which spares unpacking 400 MB
                    wanted = next(it for it in archive if it.name == member)
                    (draft := Path(directory, "draft")).write_bytes(archive.extractfile(wanted).read())
                draft.rename(path)
    return path.exists()


if __name__ == "__main__":
    for name in _FILES:
        _fetch(name)
