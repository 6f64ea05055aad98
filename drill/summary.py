"""What the drill prints at its end."""

import json
from collections import Counter
from collections.abc import Iterator

from drill.audit import KINDS, Finding
from drill.course import Result

_FINDINGS_SHOWN = 100
_JOURNALS_SHOWN = 3


def lines(result: Result) -> Iterator[str]:
    yield from _findings(result)
    found = Counter(finding.kind for finding in result.findings)
    counts = {
        "faults": result.faults.total(),
        **{f"  {kind}": count for kind, count in sorted(result.faults.items())},
        **result.counts,
        "findings": found.total(),
        **{f"  {kind}": found[kind] for kind in KINDS},
    }
    yield from (f"{name:<42}{count:>6}" for name, count in counts.items())


def described(finding: Finding) -> str:
    return f"FINDING ({finding.kind}){f' in run {finding.run}' if finding.run else ''}: {finding.detail}"


def _findings(result: Result) -> Iterator[str]:
    yield from map(described, result.findings[:_FINDINGS_SHOWN])
    for run in list(result.journals)[:_JOURNALS_SHOWN]:
        yield f"The journal of {run}:"
        yield from (f"  {json.dumps(entry)}" for entry in result.journals[run][1:])
