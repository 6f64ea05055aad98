"""From a flow file and a user's arguments to a submission. Nothing is journaled until all of it is good."""

from collections.abc import Collection
from pathlib import Path

from farm import limits
from farm.engine.entries import Attachment
from farm.errors import FarmError
from farm.flows.problems import Problem
from farm.preflight import prepare
from farm.submission import Submission


def read_submission(
    path: Path, params: Collection[str], *, key: str | None = None, attachment: Attachment | None = None
) -> tuple[Submission, list[Problem]]:
    """Also returns the warnings. With an attachment the steps will run here, so this host is probed."""
    if params:
        raise FarmError(f"flows take no parameters in this version, so {', '.join(params)} cannot be set")
    if key is not None and not (key.isprintable() and 0 < len(key) <= limits.NAME_CHARACTERS):
        raise FarmError(f"a key is 1 to {limits.NAME_CHARACTERS} printable characters")
    prepared = prepare(path, probe=attachment is not None)
    return Submission(flow=prepared.flow, key=key, attachment=attachment), prepared.warnings
