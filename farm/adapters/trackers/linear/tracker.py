"""The issues of some teams in Linear."""

import re
import secrets
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime

from farm.adapters.http.service import variable_in
from farm.adapters.trackers.linear import readiness
from farm.adapters.trackers.linear.api import ApiModel, Exists, LinearApi, Login, Missing, own_id, part_of_issue
from farm.adapters.trackers.linear.issues import Issues
from farm.adapters.trackers.linear.kind import teams_of
from farm.adapters.trackers.linear.signals import EVENTS, Signals
from farm.adapters.trackers.linear.workspace import USER, User, Workspace
from farm.adapters.trackers.settings import WEBHOOK_SECRET, Trust
from farm.adapters.trackers.tracker import (
    Comment,
    Needs,
    NoTransition,
    Refused,
    Tracker,
    find_ignoring_case,
    is_claimed,
    marker_of,
    sanitized,
    unknown_status,
)
from farm.core.model.signals import SessionUpdate, Signal, WebhookDelivery
from farm.core.model.ticket import Statuses, Ticket

_PLAN_MARKS = {"completed": "x", "inProgress": " ", "pending": " "}
_ESCAPED_MARKER = re.compile(r"\\?<\\?!\\?-\\?- .+ \\?-\\?-\\?>\s*\Z")


class _Child(ApiModel):
    identifier: str
    title: str
    created_at: datetime


class _Comment(ApiModel):
    body: str
    created_at: datetime
    user: User | None = None


class LinearTracker(Tracker):
    has_mailboxes = has_sessions = True

    def __init__(self, server: str, settings: Mapping[str, str], login: Login) -> None:
        self._api, trust = LinearApi(server, login), Trust.of(settings)
        self.workspace = Workspace(self._api, teams_of(settings))
        self._issues = Issues(self._api, self.workspace, trust)
        self._signals = Signals(self._api, self.workspace, self._issues, trust)
        self._secret_variable = variable_in(settings, WEBHOOK_SECRET, "linear", "WEBHOOK_SECRET")

    @property
    def statuses(self) -> Statuses:  # type: ignore[override]
        return self.workspace.statuses

    def check_access(self) -> None:
        if objections := self.objections(self.statuses.model_dump(exclude_none=True).values(), ()):
            raise Refused(f"{objections[0]}. Teams with unlike states need a repository each")

    def prepare(self, needs: Needs) -> list[str]:
        readiness.require_writing(self._api)
        warnings = list(readiness.check_mailboxes(self._api, self.workspace)) if needs.mailbox_moves else []
        if self.workspace.me.app:
            warnings += readiness.check_sessions(self._api, self._secret_variable)
        for team in self.workspace.teams:
            self.workspace.make_labels(team, needs.labels)
        return warnings

    def objections(self, statuses: Collection[str], assignees: Collection[str]) -> list[str]:
        found, states = [], self.workspace.states() if statuses else []
        for team in self.workspace.teams.values():
            known = [it.name for it in states if it.team.id == team.id]
            found += [
                f"in the team {team.key}, {unknown_status(it, known)}"
                for it in statuses
                if not find_ignoring_case(it, known)
            ]
        for name in assignees:
            try:
                self.workspace.user(name)
            except Refused as refusal:
                found.append(str(refusal))
        return found

    def candidates(self, wanted: Callable[[Ticket], bool] = lambda _: True) -> list[Ticket]:
        pairs = [(self._issues.ticket(it), it) for it in self._issues.open_ones() if it.ticket_key == it.identifier]
        free = self._issues.free_among(issue for it, issue in pairs if not is_claimed(it.labels) and wanted(it))
        return [it for it, issue in pairs if is_claimed(it.labels) or issue.id in free]

    def ticket(self, key: str) -> Ticket:
        return self._issues.ticket(self._issues.require(key))

    def mailboxes(self, key: str) -> dict[str, str]:
        query = part_of_issue("children", "{ identifier title createdAt }")
        children = self._api.each(_Child, query, id=self._issues.require(key).id)
        return {it.title: it.identifier for it in sorted(children, key=lambda it: it.created_at, reverse=True)}

    def add_mailbox(self, key: str, title: str, description: str, label: str) -> str:
        parent, workspace = self._issues.require(key), self.workspace
        with suppress(Refused):  # it is known by its id, and can do without
            workspace.make_labels(parent.team.id, [label])
        mailbox = {
            "teamId": parent.team.id,
            "parentId": parent.id,
            "title": sanitized(title),
            "description": sanitized(description),
            "stateId": workspace.states_by_name(parent.team.id).get(self.statuses.open),
            "labelIds": workspace.label_ids(parent.team.id, [label]),
        }
        id = own_id(parent.id, title)
        while True:
            with suppress(Exists):
                self._api.write("issueCreate", {"id": id, **mailbox})
            if not (made := self._issues.require(id)).archived_at and made.title == mailbox["title"]:
                return made.identifier
            id = own_id(id)  # a person has deleted or renamed the first

    def set_description(self, key: str, description: str) -> None:
        self._api.write("issueUpdate", {"description": sanitized(description)}, self._issues.require(key).id)

    def set_status(self, key: str, status: str) -> None:
        issue = self._issues.require(key)
        states = self.workspace.states_by_name(issue.team.id)
        if not (name := find_ignoring_case(status, states)):
            raise NoTransition(unknown_status(status, states))
        self._api.write("issueUpdate", {"stateId": states[name]}, issue.id)

    def assign(self, key: str, assignee: str) -> None:
        user = self.workspace.user(assignee)
        self._api.write(
            "issueUpdate", {"delegateId" if user.app else "assigneeId": user.id}, self._issues.require(key).id
        )

    def label(self, key: str, add: Collection[str], remove: Collection[str]) -> None:
        issue, workspace = self._issues.require(key), self.workspace
        had = workspace.label_names(issue.label_ids)
        add = [sanitized(it) for it in add if not find_ignoring_case(it, had)]
        refusal = None
        try:
            workspace.make_labels(issue.team.id, add)
        except Refused as error:
            refusal = error  # the rest is still done
        added = workspace.label_ids(issue.team.id, add)
        removed = workspace.label_ids(issue.team.id, [it for it in remove if find_ignoring_case(it, had)])
        if added or removed:
            self._api.write("issueUpdate", {"addedLabelIds": added, "removedLabelIds": removed}, issue.id)
        if refusal:
            raise refusal

    def comments(self, key: str) -> list[Comment]:
        query = part_of_issue("comments", f"{{ body createdAt user {USER} }}")
        found = sorted(self._api.each(_Comment, query, id=self._issues.require(key).id), key=lambda it: it.created_at)
        return [Comment(it.user.email if it.user else "", sanitized(_unescaped(it.body))) for it in found]

    def comment(self, key: str, text: str) -> None:
        issue = self._issues.require(key)
        self._add_comment(issue.id, own_id(issue.id, marker_of(text) or secrets.token_hex()), text)

    def current_user(self) -> str:
        return self.workspace.me.email

    def is_concerned_by(self, delivery: WebhookDelivery) -> bool:
        return delivery.payload.get("type") in EVENTS

    def signals_in(self, delivery: WebhookDelivery) -> list[Signal]:
        return list(self._signals.of(delivery))

    def signals_since(self, at: int) -> list[Signal]:
        return sorted(self._signals.since(at), key=lambda it: it.at)

    def update_session(self, key: str, id: str, update: SessionUpdate, page: str | None = None) -> None:
        if update.session:
            with suppress(Refused):  # the session is gone
                self._tell_session(update.session, id, update, page)
                return
        issue = self._issues.require(key)
        steps = (f"- [{_PLAN_MARKS[it.state]}] {it.text}" for it in update.plan if it.state in _PLAN_MARKS)
        text = "\n\n".join(filter(None, ("**Status in farm**", update.text, "\n".join(steps), page)))
        try:
            self._api.write("commentUpdate", {"body": sanitized(text)}, own_id(issue.id, "status"))
        except Missing:
            self._add_comment(issue.id, own_id(issue.id, "status"), text)

    def keep_session_alive(self, session: str, id: str, text: str) -> None:
        self._add_activity(session, id, "thought", text, ephemeral=True)

    def link(self, key: str, url: str, title: str) -> None:
        self._api.write("attachmentCreate", {"issueId": self._issues.require(key).id, "url": url, "title": title})

    def close(self) -> None:
        self._api.close()

    def _tell_session(self, session: str, id: str, update: SessionUpdate, page: str | None) -> None:
        self._add_activity(session, id, update.kind, update.text)
        plan = [{"content": it.text, "status": it.state} for it in update.plan]
        links = [{"label": "farm", "url": page}] if page else []
        if changes := {name: it for name, it in {"plan": plan, "externalUrls": links}.items() if it}:
            with suppress(Refused):  # which is no reason for a status comment
                self._api.write("agentSessionUpdate", changes, session)

    def _add_activity(self, session: str, id: str, kind: str, text: str, **more: bool) -> None:
        activity = {"id": own_id(id), "agentSessionId": session, "content": {"type": kind, "body": sanitized(text)}}
        with suppress(Exists):
            self._api.write("agentActivityCreate", activity | more)

    def _add_comment(self, issue: str, id: str, text: str) -> None:
        with suppress(Exists):
            self._api.write("commentCreate", {"id": id, "issueId": issue, "body": sanitized(text)})


def _unescaped(body: str) -> str:
    """Linear keeps rich text, and the Markdown that it makes of that may have backslashes in farm's marker."""
    head, newline, last = body.rpartition("\n")
    return head + newline + last.replace("\\", "") if _ESCAPED_MARKER.match(last) else body
