"""What the drill prints at its end."""

import json
from collections import Counter
from collections.abc import Iterator

from drill.audit import KINDS
from drill.course import Result

_JOURNALS_SHOWN = 3


def lines(result: Result) -> Iterator[str]:
    yield from _findings(result)
    entries = [entry for journal in result.journals.values() for entry in journal]
    kinds = Counter(entry["kind"] for entry in entries)
    endings = Counter(entry["reason"] for entry in entries if entry["kind"] == "run.ended")
    found = Counter(finding.kind for finding in result.findings)
    counts = {
        "faults": result.faults.total(),
        **{f"  {kind}": count for kind, count in sorted(result.faults.items())},
        "runs": len(result.journals),
        "  succeeded": endings["success"],
        "steps given up as crashed": kinds["step.failed"],
        "executions of steps": len(result.executions),
        "  cut short": sum(not execution.ended for execution in result.executions),
        "outcomes accepted": kinds["attempt.finished"],
        "attempts lost, queued ones too": kinds["attempt.lost"],
        "late outcomes refused": sum(entry.get("said") in ("success", "verification_failed") for entry in entries),
        "processes that exited and were restarted": result.own_exits,
        "tracebacks in their logs": result.tracebacks,
        "findings": found.total(),
        **{f"  {kind}": found[kind] for kind in KINDS},
    }
    yield from (f"{name:<42}{count:>6}" for name, count in counts.items())


def _findings(result: Result) -> Iterator[str]:
    for finding in result.findings:
        yield f"FINDING ({finding.kind}){f' in run {finding.run}' if finding.run else ''}: {finding.detail}"
    for run in list(dict.fromkeys(finding.run for finding in result.findings if finding.run))[:_JOURNALS_SHOWN]:
        yield f"The journal of {run}:"
        yield from (f"  {json.dumps(entry)}" for entry in result.journals[run][1:])
