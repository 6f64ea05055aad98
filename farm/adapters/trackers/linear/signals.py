"""What people say to farm in Linear. A webhook and a poll give the same signal for the same deed."""

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile
from typing import Literal

from pydantic import ValidationError

from farm.adapters.trackers.linear.api import PAGE, ApiModel, LinearApi, Missing, is_own
from farm.adapters.trackers.linear.issues import Issues
from farm.adapters.trackers.linear.workspace import USER, Ref, User, Workspace
from farm.adapters.trackers.settings import Trust
from farm.adapters.trackers.tracker import comment_id, milliseconds, sanitized
from farm.core.model.signals import Actor, Signal, WebhookDelivery

EVENTS = ("Issue", "Comment", "AgentSessionEvent")

_SESSIONS_KEPT = 1000
_PLACE = "{ id identifier team { id } }"
_SESSION = f"{{ id createdAt appUser {{ id }} creator {USER} issue {_PLACE} comment {{ body user {{ id }} }} }}"
_COMMENT = f"""{{ id body createdAt editedAt user {USER} issue {_PLACE}
    agentSession {{ id }} parent {{ agentSession {{ id }} }} }}"""
_SESSIONS = f"query($after: String) {{ it: agentSessions(first: 25, after: $after) {{ nodes {_SESSION} {PAGE} }} }}"
_PROMPTS = f"""query($after: String, $filter: AgentActivityFilter) {{
    it: agentActivities(first: 25, after: $after, filter: $filter) {{ {PAGE} nodes {{ id createdAt signal user {USER}
        content {{ ... on AgentActivityPromptContent {{ body }} }} agentSession {_SESSION} }} }} }}"""
_COMMENTS = f"""query($after: String, $filter: CommentFilter) {{
    it: comments(first: 25, after: $after, filter: $filter) {{ nodes {_COMMENT} {PAGE} }} }}"""


class _Place(ApiModel):
    """An issue, as far as a payload tells of it."""

    id: str
    identifier: str | None = None
    team: Ref | None = None


class _Words(ApiModel):
    body: str = ""
    user: Ref | None = None
    user_id: str | None = None


class _Session(ApiModel):
    id: str
    created_at: datetime
    app_user: Ref | None = None
    app_user_id: str | None = None
    creator: User | None = None
    issue: _Place | None = None
    issue_id: str | None = None
    comment: _Words | None = None


class _Prompt(ApiModel):
    id: str
    created_at: datetime
    signal: str | None = None
    user: User | None = None
    content: _Words


class _ListedPrompt(_Prompt):
    agent_session: _Session


class _Thread(ApiModel):
    agent_session: Ref | None = None


class _Comment(_Thread):
    id: str
    body: str
    created_at: datetime
    edited_at: datetime | None = None
    user: User | None = None
    issue: _Place | None = None
    parent: _Thread | None = None


class _Payload(ApiModel):
    type: str
    action: str
    created_at: datetime
    data: _Place | None = None
    agent_session: _Session | None = None
    agent_activity: _Prompt | None = None


class Signals:
    def __init__(self, api: LinearApi, workspace: Workspace, issues: Issues, trust: Trust) -> None:
        self._api, self._workspace, self._issues, self._trust = api, workspace, issues, trust
        self._proven: deque[str] = deque(maxlen=_SESSIONS_KEPT)  # since several polls in a row find the same

    def of(self, delivery: WebhookDelivery) -> Iterator[Signal]:
        try:
            it = _Payload.model_validate(delivery.payload)
        except ValidationError:
            return
        if it.agent_session and it.action == "created":
            yield from self._of_session(it.agent_session)
        elif it.agent_session and it.agent_activity:
            yield from self._of_prompt(it.agent_session, it.agent_activity)
        elif it.data and it.type == "Issue" and (key := self._key_of(it.data)):
            yield Signal(kind="change", id=delivery.id, key=key, at=milliseconds(it.created_at), trusted=True)
        elif it.data and it.type == "Comment" and it.action != "remove" and not is_own(it.data.id):
            try:  # only Linear knows whether it belongs to a session
                query = f"query($id: String) {{ it: comment(id: $id) {_COMMENT} }}"
                yield from self._of_comment(self._api.one(_Comment, query, id=it.data.id))
            except Missing:
                return

    def since(self, at: int) -> Iterator[Signal]:
        moment = datetime.fromtimestamp(at / 1000, UTC)
        later = {"gte": moment.isoformat()}
        if self._workspace.me.app:
            for session in takewhile(lambda it: it.created_at >= moment, self._api.each(_Session, _SESSIONS)):
                yield from self._of_session(session)
            for prompt in self._api.each(
                _ListedPrompt, _PROMPTS, filter={"createdAt": later, "type": {"eq": "prompt"}}
            ):
                yield from self._of_prompt(prompt.agent_session, prompt)
        wanted = {"updatedAt": later, "issue": {"team": {"id": {"in": list(self._workspace.teams)}}}}
        for comment in self._api.each(_Comment, _COMMENTS, filter=wanted):
            if (comment.edited_at or comment.created_at) >= moment:  # a reaction updates it too
                yield from self._of_comment(comment)

    def _of_session(self, session: _Session) -> Iterator[Signal]:
        if key := self._key_in(session):
            # A delegation's comment is a placeholder, and a mention's is the person's own.
            words = session.comment or _Words()
            is_theirs = session.creator and session.creator.id == (words.user.id if words.user else words.user_id)
            text, by = (words.body, session.creator) if is_theirs else ("", self._delegator(session))
            yield self._signal("session", session.id, key, session.created_at, by, text, session.id)

    def _delegator(self, session: _Session) -> User | None:
        """Its creator, unless they are trusted and may only have lent their name to an automation."""
        named, issue = session.creator, session.issue.id if session.issue else session.issue_id
        if named and issue and self._trust.lists(named.actor) and session.id not in self._proven:
            if not self._issues.was_delegated_by(issue, named):
                return None
            self._proven.append(session.id)
        return named

    def _of_prompt(self, session: _Session, prompt: _Prompt) -> Iterator[Signal]:
        if key := self._key_in(session):
            kind: Literal["stop", "prompt"] = "stop" if prompt.signal == "stop" else "prompt"
            yield self._signal(kind, prompt.id, key, prompt.created_at, prompt.user, prompt.content.body, session.id)

    def _of_comment(self, comment: _Comment) -> Iterator[Signal]:
        in_a_session = comment.agent_session or (comment.parent and comment.parent.agent_session)
        is_a_persons = comment.user and not comment.user.app and not is_own(comment.id)
        if comment.issue and is_a_persons and not in_a_session and (key := self._key_of(comment.issue)):
            id, at = comment_id(comment.id, comment.body), comment.edited_at or comment.created_at
            yield self._signal("comment", id, key, at, comment.user, comment.body)

    def _key_in(self, session: _Session) -> str | None:
        place = session.issue or (_Place(id=session.issue_id) if session.issue_id else None)
        app = session.app_user.id if session.app_user else session.app_user_id
        return self._key_of(place) if place and app == self._workspace.me.id else None

    def _key_of(self, place: _Place) -> str | None:
        if place.team and place.team.id not in self._workspace.teams:
            return None
        if place.team and place.identifier and not is_own(place.id):
            return place.identifier
        return issue.ticket_key if (issue := self._issues.find(place.id)) else None

    def _signal(
        self,
        kind: Literal["session", "prompt", "stop", "comment"],
        id: str,
        key: str,
        at: datetime,
        user: User | None,
        text: str,
        session: str | None = None,
    ) -> Signal:
        actor = user.actor if user else Actor()
        trusted = not self._trust.has_rules or self._trust.lists(actor)
        said = {"actor": actor, "trusted": trusted, "text": sanitized(text), "session": session}
        return Signal.model_validate({"kind": kind, "id": id, "key": key, "at": milliseconds(at), **said})
