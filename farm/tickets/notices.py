"""The notices that a walk's entries call for."""

from farm.coordinator.notices import Notice
from farm.core.limits import DAY_MS
from farm.tickets.rules import entries, wording
from farm.tickets.rules.jobs import kind_of
from farm.tickets.rules.state import Walk


def notice_for(walk: Walk, seq: int, entry: entries.Entry) -> Notice | None:
    """`walk` stands as it will after the commit. A step's question has its run's notice."""
    key, name, ticket = f"{walk.id}-{seq}-{entry.at}", walk.terms.workflow.name, walk.ticket
    about, show = f"{ticket.key} ({ticket.title})", [f"farm ticket show {ticket.key}"]
    if entry is walk.question and walk.question and (question := walk.open_question):
        answers = [f"farm ticket {verb} {ticket.key} --question {question.id}" for verb in ("approve", "reject")]
        news, detail = "a ticket waits for a person", f"{about}: {walk.question.text}"
        return Notice("ticket_waiting", key, name, news, detail, [*show, *answers], reason=walk.question.need)
    if walk.pull and (it := walk.pull_wait) and it.kind == "review":
        pull, refused = walk.pull.status.pull, walk.pull.is_newly_refused and entry is walk.pull.refusals[-1]
        if isinstance(entry, entries.PullSeen) or refused:
            once = f"{walk.id}-{pull.number}-{pull.head}-{'refused' if refused else walk.pull.is_overdue}"
            news, detail = "a pull request waits for a person", f"{about}: {pull.url} waits for {it.what}"
            return Notice("ticket_waiting", once, name, news, detail, show, reason=it.kind)
    if isinstance(entry, entries.JobFailing) and entry.refused and walk.cannot_land:
        once = f"{walk.id} {walk.landing.commit} refused"
        return Notice("ticket_write_failed", once, name, "a merge is refused", f"{about}: {entry.error}", show)
    if isinstance(entry, entries.JobFailing) and entry.conflict:
        return Notice("ticket_blocked", key, name, "a ticket is blocked", f"{about}: {entry.error}", show)
    if isinstance(entry, entries.JobFailing) and entry.overdue and (pending := walk.pending.get(entry.number)):
        once = f"{walk.terms.repo} {kind_of(pending.action)} {entry.at // DAY_MS}"  # an outage strikes all its tickets
        return Notice("ticket_write_failed", once, name, "a write keeps failing", f"{about}: {entry.error}", show)
    if refusal := _refusal_past_asking(walk, entry):
        once = f"{walk.id} {walk.attempt} refused"
        return Notice("ticket_write_failed", once, name, "a write was refused", f"{about}: {refusal}", show)
    return None


def _refusal_past_asking(walk: Walk, entry: entries.Entry) -> str | None:
    """One that stands at a point from which the walk asks nobody any more."""
    match entry:
        case (
            entries.JobDone(refusal=str())
            | entries.JobFailing(refused=True)
            | entries.WalkEnded(ending="canceled" | "failed")
        ):
            return None if walk.in_progress else next(reversed(wording.refusals(walk)), None)
    return None
