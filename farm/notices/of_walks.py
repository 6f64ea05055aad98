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
    if isinstance(entry, entries.PullSeen) and (it := walk.standstill) and it.kind == "review":
        pull, commands = entry.sight.pull, [f"farm ticket show {ticket.key}"]
        once = f"{walk.id}-{pull.number}-{pull.head}-{entry.overdue}"
        news, detail = "a pull request waits for a person", f"{about}: {pull.url} waits for {it.what}"
        return Notice("ticket_waiting", once, name, news, detail, commands, reason=it.kind)
    if isinstance(entry, entries.ChoreTroubled) and entry.conflict:
        commands = [f"farm ticket show {ticket.key}"]
        return Notice("ticket_blocked", key, name, "a ticket is blocked", f"{about}: {entry.error}", commands)
    return None
