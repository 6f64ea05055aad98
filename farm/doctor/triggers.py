"""Checks of the added flows' triggers."""

from collections.abc import Iterator, Sequence

from farm.doctor.findings import Finding, broken, ok, warning
from farm.triggers.records import FlowReport


def check_triggers(flows: Sequence[FlowReport]) -> Iterator[Finding]:
    troubles = [finding for flow in flows for finding in _troubles_of(flow)]
    yield from troubles
    if not troubles and (count := sum(len(flow.triggers) for flow in flows)):
        yield ok("triggers", f"{count:,} in working order")


def _troubles_of(flow: FlowReport) -> Iterator[Finding]:
    if flow.waiting_for:
        detail = f"events of flow {flow.name} wait ({flow.waiting_events:,}): {flow.waiting_for}"
        yield warning("triggers", detail, "mend that, and their runs start within a minute")
    for trigger in flow.triggers:
        who = f"trigger {trigger.id} of flow {flow.name}"
        if trigger.error:
            yield broken("triggers", f"{who} fails: {trigger.error}", "mend that, and `farm flow add` it again")
        if trigger.stale_since:
            yield warning("triggers", f"{who} is stale", "see whether its sender still sends, or raise `staleAfterMs`")
