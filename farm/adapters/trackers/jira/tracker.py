"""The tickets of a project on Jira Cloud, or of one of its components."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from urllib.parse import urlencode

from pydantic import TypeAdapter

from farm.adapters.trackers.jira import readiness
from farm.adapters.trackers.jira.adf import from_adf, to_adf
from farm.adapters.trackers.jira.api import (
    FIELDS,
    ApiModel,
    Issue,
    IssueComment,
    IssueType,
    JiraApi,
    Status,
    User,
    jql_text,
)
from farm.adapters.trackers.jira.kind import STATUS_DEFAULTS, Site
from farm.adapters.trackers.settings import Trust
from farm.adapters.trackers.tracker import (
    Comment,
    Needs,
    NoTransition,
    Refused,
    Tracker,
    TrackerError,
    comment_id,
    find_ignoring_case,
    is_claimed,
    marker_of,
    milliseconds,
    sanitized,
    unknown_status,
)
from farm.core.model.signals import Actor, Signal, WebhookDelivery
from farm.core.model.ticket import Statuses, Ticket, mailbox_title
from farm.core.text import either, quoted

_SUMMARY_CHARACTERS = 255
# A service desk shows any other comment to its customers. Elsewhere this means nothing, so every comment has it.
_INTERNAL = {"key": "sd.public.comment", "value": {"internal": True}}


class _Created(ApiModel):
    key: str


_MADE, _USERS = TypeAdapter(_Created), TypeAdapter(list[User])


class JiraTracker(Tracker):
    def __init__(self, site: Site, settings: Mapping[str, str]) -> None:
        self._site = site
        self._api = JiraApi(self._site)
        self._trust = Trust.of(settings)
        self._defaults = [settings.get(key, "").strip() for key in STATUS_DEFAULTS]

    @property
    def has_mailboxes(self) -> bool:  # type: ignore[override]
        return self._mailbox_kind is not None

    @cached_property
    def statuses(self) -> Statuses:  # type: ignore[override]
        """Jira's usual names or else the first of each category. Tickets and sub-tasks may each have their own."""
        kinds = self._api.issue_types()
        tickets = [status for kind in kinds if not kind.subtask for status in kind.statuses]
        mailboxes = self._mailbox_kind.statuses if self._mailbox_kind else tickets

        def name(known: list[Status], usual: str, category: str) -> str:
            names = [it.name for it in known if it.status_category.key == category]
            return find_ignoring_case(usual, names) or next(iter(names), usual)

        start, work, end = self._defaults
        done = end or name(tickets, "Done", "done")
        is_shared = find_ignoring_case(done, [it.name for it in mailboxes])
        return Statuses(
            open=name(tickets, "To Do", "new"),
            started=start or name(tickets, "In Progress", "indeterminate"),
            working=work or name(mailboxes, "In Progress", "indeterminate"),
            done=done,
            mailbox_done=None if is_shared else name(mailboxes, "Done", "done"),
        )

    def check_access(self) -> None:
        readiness.require_access(self._api)
        if objections := self.objections(list(filter(None, self._defaults)), ()):
            raise Refused(objections[0])

    def prepare(self, needs: Needs) -> list[str]:
        readiness.require_access(self._api)  # which may have changed since the repository was added
        return list(readiness.check_needs(self._api, needs, self._mailbox_kind))

    def objections(self, statuses: Collection[str], assignees: Collection[str]) -> list[str]:
        kinds = self._api.issue_types() if statuses else []
        known = list(dict.fromkeys(name for kind in kinds for name in kind.status_names))
        found = [unknown_status(status, known) for status in statuses if not find_ignoring_case(status, known)]
        return found + [self._unassignable(name) for name in assignees if not self._account_of(name)]

    def candidates(self, wanted: Callable[[Ticket], bool] = lambda _: True) -> list[Ticket]:
        component = f"component = {jql_text(self._site.component)} AND " * bool(self._site.component)
        issues = self._api.search(f"{component}issuetype not in subTaskIssueTypes() AND statusCategory != Done", FIELDS)
        pairs = ((self._ticket(issue), issue) for issue in issues)
        return [it for it, issue in pairs if is_claimed(it.labels) or (wanted(it) and not _is_blocked(issue))]

    def ticket(self, key: str) -> Ticket:
        return self._ticket(self._api.issue(key))

    def mailboxes(self, key: str) -> dict[str, str]:
        """From the ticket itself, since a search may not show one that was just made."""
        return {it.fields.summary: it.key for it in reversed(self._api.issue(key).fields.subtasks)}

    def add_mailbox(self, key: str, title: str, description: str, label: str) -> str:
        if self._mailbox_kind is None or len(title) > _SUMMARY_CHARACTERS:
            raise Refused(f"{key} can have no sub-task {quoted(title)}")
        fields = {
            "project": {"key": self._site.project},
            "parent": {"key": key},
            "issuetype": {"id": self._mailbox_kind.id},
        }
        texts = {"summary": sanitized(title), "description": to_adf(sanitized(description)), "labels": [_label(label)]}
        return self._api.write("POST", "/issue", {"fields": {**fields, **texts}}).read(_MADE).key

    def has_first_status(self, key: str) -> bool:
        return not self._api.was_moved(key)

    def set_description(self, key: str, description: str) -> None:
        self._api.about(key, "PUT", "", {"fields": {"description": to_adf(sanitized(description))}})

    def set_status(self, key: str, status: str) -> None:
        if find_ignoring_case(status, [self.ticket(key).status]):
            return
        # Of several that lead there, one that asks for nothing wins.
        ways = {it.to.name: it.id for it in sorted(self._api.transitions(key), key=lambda it: not it.asks_for)}
        if not (name := find_ignoring_case(status, ways)):
            raise NoTransition(f"Jira offers {f'only {either(ways)}' if ways else 'no transition'} from there")
        reply = self._api.about(key, "POST", "/transitions", {"transition": {"id": ways[name]}}, expecting=(400,))
        if reply.status == 400:  # as when the transition's screen has a required field
            raise NoTransition(self._api.message(reply))

    def assign(self, key: str, assignee: str) -> None:
        if not (account := self._account_of(assignee)):
            raise Refused(self._unassignable(assignee))
        self._api.about(key, "PUT", "/assignee", {"accountId": account})

    def label(self, key: str, add: Collection[str], remove: Collection[str]) -> None:
        if changes := [*({"add": _label(it)} for it in add), *({"remove": _label(it)} for it in remove)]:
            self._api.about(key, "PUT", "", {"update": {"labels": changes}})

    def comments(self, key: str) -> list[Comment]:
        return [Comment(self._names(it.author)[0], sanitized(from_adf(it.body))) for it in self._api.comments(key)]

    def comment(self, key: str, text: str) -> None:
        self._api.about(key, "POST", "/comment", {"body": to_adf(sanitized(text)), "properties": [_INTERNAL]})

    def current_user(self) -> str:
        return self._api.user

    def is_concerned_by(self, delivery: WebhookDelivery) -> bool:
        return self._api.holds(_key_in(delivery))

    def signals_in(self, delivery: WebhookDelivery) -> list[Signal]:
        key = _key_in(delivery)
        match delivery.payload:
            case {"webhookEvent": "comment_created" | "comment_updated", "comment": {"id": id}}:
                try:  # the payload has it in another markup than a poll would find
                    issue = self._api.issue(key)
                    return self._signals_of(issue, (it for it in self._api.comments(key) if it.id == str(id)))
                except Refused:
                    return []
        return [Signal(kind="change", id=delivery.id, key=key, at=round(1000 * time.time()), trusted=True)]

    def signals_since(self, at: int) -> list[Signal]:
        minutes = int((time.time() - at / 1000) // 60) + 2  # a date would be read in the account's own time zone
        found = []
        for issue in self._api.search(f"updated >= -{minutes}m", ("summary", "issuetype", "parent", "comment")):
            listed = issue.fields.comment
            comments = (
                listed.comments if listed and len(listed.comments) >= listed.total else self._api.comments(issue.key)
            )
            found += self._signals_of(issue, (it for it in comments if milliseconds(it.updated) >= at))
        return sorted(found, key=lambda it: it.at)

    def link(self, key: str, url: str, title: str) -> None:
        link = {"globalId": url[-255:], "object": {"url": url, "title": title}}
        self._api.about(key, "POST", "/remotelink", link)

    def close(self) -> None:
        self._api.close()

    @cached_property
    def _mailbox_kind(self) -> IssueType | None:
        return next((kind for kind in self._api.issue_types() if kind.subtask), None)

    def _account_of(self, name: str) -> str | None:
        if find_ignoring_case(name, [self.current_user()]):
            return self._api.me.account_id
        query = urlencode({"project": self._site.project, "query" if "@" in name else "accountId": name})
        reply = self._api.ask("GET", f"/user/assignable/search?{query}", expecting=(400,))
        users = reply.read(_USERS) if reply.status == 200 else []
        # Jira finds a hidden address too, but does not show it.
        fitting = [
            it
            for it in users
            if find_ignoring_case(name, self._names(it)) or (len(users) == 1 and not it.email_address)
        ]
        return fitting[0].account_id if fitting else None

    def _unassignable(self, name: str) -> str:
        return f"no ticket of {self._site.project} can be assigned to {quoted(name)}; use an e-mail address"

    def _names(self, user: User) -> tuple[str, ...]:
        if user.account_id == self._api.me.account_id:
            return (self.current_user(),)
        return (user.email_address, user.account_id) if user.email_address else (user.account_id,)

    def _ticket(self, issue: Issue) -> Ticket:
        fields = issue.fields
        if fields.status is None:
            raise TrackerError(f"{self._api.server} does not tell the status of {issue.key}")
        return Ticket(
            key=issue.key,
            title=sanitized(fields.summary),
            body=sanitized(from_adf(fields.description)),
            status=fields.status.name,
            type=fields.issuetype.name,
            labels=tuple(map(sanitized, fields.labels)),
            assignees=self._names(fields.assignee) if fields.assignee else (),
            url=f"{self._api.site_url}/browse/{issue.key}",
            edits_count=not self._trust.has_rules,
        )

    def _signals_of(self, issue: Issue, comments: Iterable[IssueComment]) -> list[Signal]:
        key, found = issue.key, []
        if issue.fields.issuetype.subtask:
            parent = issue.fields.parent
            if not (parent and issue.fields.summary.startswith(mailbox_title(parent.key, ""))):
                return []  # a person's own sub-task
            key = parent.key
        for comment in comments:
            user, text = comment.update_author or comment.author, sanitized(from_adf(comment.body))
            actor = Actor(id=user.account_id, name=user.display_name, email=user.email_address or "")
            # A service desk's customers are strangers.
            trusted = self._trust.lists(actor) if self._trust.has_rules else user.account_type == "atlassian"
            if text and user.account_type != "app" and not marker_of(text):
                id, at = comment_id(comment.id, text), milliseconds(comment.updated)
                found.append(Signal(kind="comment", id=id, key=key, at=at, actor=actor, trusted=trusted, text=text))
        return found


def _key_in(delivery: WebhookDelivery) -> str:
    match delivery.payload:
        case {"issue": {"key": str(key)}}:
            return key
    return ""


def _is_blocked(issue: Issue) -> bool:
    blockers = (it.inward_issue for it in issue.fields.issuelinks if it.type.name.casefold() == "blocks")
    return any(it and it.fields.status and it.fields.status.status_category.key != "done" for it in blockers)


def _label(name: str) -> str:
    return re.sub(r"\s", "_", sanitized(name))
