"""Runs git, and the scripts that go with it, under an attempt's guardian: as the step's user, and within its lease."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from farm.checkouts.git import Launch, Streams
from farm.steps.guardian import Program, Watch
from farm.steps.pipes import Redirection


def launch_under(watch: Watch) -> Launch:
    def launch(argv: Sequence[str], env: Mapping[str, str], cwd: Path, streams: Streams) -> int:
        return watch.run(Program(argv, env, cwd), Redirection(*streams)).code

    return launch
