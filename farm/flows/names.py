"""Limits on the names in a flow: which environment variables are farm's own, and what a branch may be called."""

import re

from farm.core.text import quoted

SET_BY_FARM = re.compile("FARM_(RUN_ID|STEP_ID|ATTEMPT|IDEMPOTENCY_KEY|INPUT_FILE|GATE_INPUT_FILE)|FLOWS_INPUT")

# Farm's own addresses and tokens, in any letter case since settings are read so; its login for traces; and what belongs
# to an outer step.
WITHHELD = re.compile(
    r"(?i:FARM_(.*_)?(URL|TOKEN|SECRET|PRIVATE_KEY|ENCRYPTION_KEY))"
    r"|OTEL_EXPORTER_OTLP_(TRACES_)?HEADERS"
    r"|FLOWS_INPUT|FARM_GATE_INPUT_FILE|RELAYFLOW_(RUN_ID|STEP_ID|ATTEMPT|DATA_DIR|MODEL|MEMORY|WAKE_CONTEXT)"
)

_BRANCH_BYTES = 200  # a ref is a file, and a file's name ends at 255 bytes
_NOT_FOR_GIT = re.compile(r"[ ~^:?*\[\\]|\.\.|@\{|//|^[-+/]|[/.]$|(^|/)\.|\.lock(/|$)")
_NO_BRANCH = re.compile(r"@|HEAD|refs/.*|[0-9a-fA-F]{40}")


def objection_to_branch(name: str) -> str | None:
    if not name or not name.isprintable() or len(name.encode()) > _BRANCH_BYTES:
        return f"is not 1 to {_BRANCH_BYTES} bytes of printable text"
    if found := _NOT_FOR_GIT.search(name):
        return f"has {quoted(found[0])} where git allows none in a branch's name"
    return "is not a branch's plain name, such as fix/login" if _NO_BRANCH.fullmatch(name) else None
