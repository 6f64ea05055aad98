"""The notices that a walk's entries call for."""

from farm.notices.notice import Notice
from farm.walks import entries
from farm.walks.state import Walk


def notice_for(walk: Walk, seq: int, entry: entries.Entry) -> Notice | None:
    key, name, ticket = f"{walk.id}-{seq}-{entry.at}", walk.terms.workflow.name, walk.ticket
    about = f"{ticket.key} ({ticket.title})"
    if isinstance(entry, entries.PersonAsked):
        commands = [f"farm ticket {verb} {ticket.key}" for verb in ("show", "approve", "reject")]
        detail = f"{about}: {entry.question}"
        return Notice("ticket_waiting", key, name, "a ticket waits for a person", detail, commands, reason=entry.need)
    if isinstance(entry, entries.ChoreTroubled) and entry.conflict:
        commands = [f"farm ticket show {ticket.key}"]
        return Notice("ticket_blocked", key, name, "a ticket is blocked", f"{about}: {entry.error}", commands)
    return None
