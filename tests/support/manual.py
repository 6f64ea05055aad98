"""Runs the commands that the manual prints, so that it cannot drift from what works."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def follow(page, heading, programs, **variables):
    """The first block of shell under the heading."""
    block = re.search(rf"^#+ {heading}\n.*?^```sh\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), str(programs), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(["sh", "-euc", block], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
