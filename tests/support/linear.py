"""A stand-in for a Linear workspace, which executes Linear's real schema."""

import hashlib
import json
import secrets
import time
from base64 import urlsafe_b64encode
from datetime import datetime, timedelta
from functools import cache
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import UUID, uuid4

from graphql import GraphQLError, build_schema, execute_sync, parse, validate

from tests.support.selection import shared_file
from tests.support.standin import Answer, StandIn, now, signature

API_KEY, SECRET = "lin_api_theTestsKey", "the-tests-webhook-secret"
CLIENT = {"client_id": "the-client", "client_secret": "the-tests-client-secret"}
RATE_LIMITED = Answer(400, {"errors": [{"message": "Slow down", "extensions": {"code": "RATELIMITED"}}]})

_STATES = {
    "backlog": ["deferred"],
    "unstarted": ["Todo", "Start", "Review"],
    "started": ["In Progress", "Implementing", "Reviewing", "Human Needed"],
    "completed": ["Done"],
    "canceled": ["Canceled"],
}
_COMPARISONS = {
    "eq": lambda value, it: value == it,
    "eqIgnoreCase": lambda value, it: value.lower() == it.lower(),
    "in": lambda value, it: value in it,
    "nin": lambda value, it: value not in it,
    "gt": lambda value, it: datetime.fromisoformat(value) > datetime.fromisoformat(it),
    "gte": lambda value, it: datetime.fromisoformat(value) >= datetime.fromisoformat(it),
}


@cache
def _schema():
    return build_schema(shared_file("specs/linear-schema.graphql").read_text(), assume_valid=True, no_location=True)


@cache
def _checked(query):
    document = parse(query)
    assert validate(_schema(), document) == []
    return document


def _thing(**fields):
    return {"id": str(uuid4()), "createdAt": now(), "updatedAt": now(), **fields}


def _person(name, app=False):
    return _thing(name=name.title(), displayName=name, email=f"{name}@example.com", app=app, supportsAgentSessions=app)


def _refusal(type, words):
    code = type.upper().replace(" ", "_")
    details = {"type": type, "code": code, "userError": True, "userPresentableMessage": words}
    return GraphQLError(type, extensions=details)


def _input_error(message):
    return GraphQLError(message, extensions={"code": "INPUT_ERROR", "type": "invalid input"})


def _matches(value, wanted):
    return all(
        any(_matches(value, it) for it in part)
        if name == "or"
        else _COMPARISONS[name](value, part)
        if name in _COMPARISONS
        else _matches(value[name], part)
        for name, part in wanted.items()
    )


class Linear(StandIn):
    """An API key is the owner's, and a token of the OAuth app is `app`'s."""

    def __init__(self, page_size=50):
        _schema()
        self.page_size = page_size
        self.owner, self.guest, self.app = _person("owner"), _person("guest"), _person("farm", app=True)
        self.teams, self.states = {}, []
        for key in ("ENG", "OPS"):
            self.new_team(key)
        self.labels, self.issues, self.comments, self.sessions, self.activities = [], [], [], [], []
        self.attachments, self.escapes_markers, self.fail_later_pages = {}, False, False
        self.relations, self.most_issues = [], None  # the free plan has a limit
        self.may_write = self.may_make_workspace_labels = True
        self.logins, self.grants, self.token_seconds = {API_KEY: self.owner}, {}, 86_399
        super().__init__()

    # What people do. Each deed gives its webhook's payload.

    def new_team(self, key):
        team = self.teams[key] = _thing(key=key, name=key, autoCloseParentIssues=False)
        kinds = [(name, type) for type, names in _STATES.items() for name in names]
        self.states += [_thing(name=name, type=type, position=at, team=team) for at, (name, type) in enumerate(kinds)]
        return key

    def new_issue(self, title, body="", labels=(), state="Todo", team="ENG", **fields):
        team, number = self.teams[team], len(self.issues) + 1
        issue = _thing(
            identifier=f"{team['key']}-{number}", title=title, description=body, team=team, creator=self.owner
        )
        issue |= {"url": f"{self.url}/issue/{number}", "labelIds": [self._label(it)["id"] for it in labels]}
        issue |= {"state": self._state(team, state), "changes": [], **fields}
        issue["children"] = self._connection(lambda: [it for it in self.issues if it.get("parent") is issue])
        issue["comments"] = self._connection(lambda: [it for it in self.comments if it["issue"] is issue])
        issue["history"] = self._connection(lambda: issue["changes"])
        issue["inverseRelations"] = self._connection(
            lambda: [it for it in self.relations if it["relatedIssue"] is issue]
        )
        self.issues.append(issue)
        return issue["identifier"]

    def issue(self, key):
        return self._find(self.issues, key, "Issue")

    def block(self, key, by):
        """Nothing says that this moves either issue's time of change."""
        self.relations.append(_thing(type="blocks", issue=self.issue(by), relatedIssue=self.issue(key)))

    def change(self, key, state=None, **fields):
        issue = self.issue(key)
        issue |= {"updatedAt": now(), **fields, **({"state": self._state(issue["team"], state)} if state else {})}
        data = {**self._brief(issue), "title": issue["title"]}
        return {"type": "Issue", "action": "update", "createdAt": now(), "data": data}

    def delegate(self, key, by=None):
        by = by or self.owner
        self.issue(key)["changes"].append(_thing(actor=by, toDelegate=self.app))
        self.change(key, delegate=self.app)
        return self.mention(key, None, by)

    def triage(self, key, assignee):
        """A rule assigns and delegates it. The session names the assignee, who has done nothing."""
        self.issue(key)["changes"].append(_thing(actor=None, toDelegate=self.app, toAssignee=assignee))
        self.change(key, delegate=self.app, assignee=assignee)
        return self.mention(key, None, assignee)

    def mention(self, key, text, by=None):
        if not self.app["supportsAgentSessions"]:  # its webhook is not for agent session events
            return None
        by, issue = by or self.owner, self.issue(key)
        session = _thing(appUser=self.app, creator=by, issue=issue)
        session["comment"] = _thing(body=text or "A placeholder", user=text and by, issue=issue, agentSession=session)
        self.sessions.append(session)
        self.comments += [session["comment"]] * bool(text)
        return self._session_event("created", session)

    def prompt(self, key, text, by=None, signal=None):
        by, session = by or self.owner, self.session(key)
        content = {"__typename": "AgentActivityPromptContent", "type": "prompt", "body": text}
        prompt = _thing(type="prompt", content=content, signal=signal, user=by, agentSession=session)
        self.activities.append(prompt)
        self.comments.append(_thing(body=text, user=by, issue=session["issue"], parent=session["comment"]))
        sent = {name: prompt[name] for name in ("id", "createdAt", "signal")} | {
            "content": {"type": "prompt", "body": text}
        }
        return self._session_event("prompted", session) | {"agentActivity": sent | {"user": self._who(by)}}

    def say(self, key, text, by=None):
        self.comments.append(_thing(body=text, user=by or self.owner, issue=self.issue(key)))
        return self.echo(self.comments[-1])

    def echo(self, comment):
        data = {"id": comment["id"], "body": comment["body"], "issue": self._brief(comment["issue"])}
        return {"type": "Comment", "action": "create", "createdAt": now(), "data": data}

    def signed(self, payload, secret=SECRET, age=0):
        """The arguments of its POST."""
        body = json.dumps(payload | {"webhookTimestamp": round(1000 * (time.time() - age))}).encode()
        return {
            "content": body,
            "headers": {"Linear-Signature": signature(secret, body), "Linear-Delivery": str(uuid4())},
        }

    def allow(self, link):
        """As an admin who follows the link of `repo connect`. Returns where the browser is sent."""
        asked, code = dict(parse_qsl(urlsplit(link).query)), secrets.token_hex()
        assert link.startswith(f"{self.url}/oauth/authorize?")
        assert (asked["actor"], asked["client_id"], "app:assignable" in asked["scope"]) == (
            "app",
            CLIENT["client_id"],
            True,
        )
        self.grants[code] = asked
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    # What they see.

    def session(self, key):
        return [it for it in self.sessions if it["issue"]["identifier"] == key][-1]

    def said_in_session(self, key):
        own = (
            it for it in list(self.activities) if it["agentSession"]["issue"]["identifier"] == key and it["user"]["app"]
        )
        return [(it["type"], it["content"]["body"]) for it in own]

    def is_stale(self, key, at):
        session = self.session(key)
        times = [it["createdAt"] for it in (session, *self.activities) if it.get("agentSession", it) is session]
        return at - datetime.fromisoformat(max(times)) > timedelta(minutes=30)

    def comments_on(self, key):
        return [it["body"] for it in list(self.comments) if it["issue"]["identifier"] == key]

    def labels_on(self, key):
        return sorted(it["name"] for it in self.labels if it["id"] in self.issue(key)["labelIds"])

    # The API.

    def answer(self, request):
        if request.path == "/oauth/token":
            return self._token(dict(parse_qsl(request.content.decode())))
        assert (request.method, request.path) == ("POST", "/graphql")
        if not (viewer := self.logins.get(request.headers.get("Authorization"))):
            return Answer(401, {"errors": [{"message": "Who?", "extensions": {"code": "AUTHENTICATION_ERROR"}}]})
        query, variables = request.body["query"], request.body["variables"]
        if self.fail_later_pages and "issues(" in query and variables["after"]:
            return Answer(502)
        result = execute_sync(_schema(), _checked(query), self._root(viewer), variable_values=variables)
        assert all(it.extensions for it in result.errors or ()), result.errors
        return Answer(200, result.formatted)

    def _token(self, form):
        grant = self.grants.pop(form.get("code") or form.get("refresh_token"), None)
        if grant is None or not form.items() >= CLIENT.items():
            return Answer(400, {"error": "invalid_grant", "sent": form})
        if form["grant_type"] == "authorization_code":
            challenge = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=").decode()
            assert (grant["code_challenge"], grant["redirect_uri"]) == (challenge, form["redirect_uri"])
        access, refresh = f"lin_oauth_{secrets.token_hex()}", f"lin_refresh_{secrets.token_hex()}"
        self.logins[f"Bearer {access}"], self.grants[refresh] = self.app, {}
        return Answer(200, {"access_token": access, "refresh_token": refresh, "expires_in": self.token_seconds})

    def _root(self, viewer):
        def writing(write):
            def resolve(_, input, **more):
                if not self.may_write:
                    raise _refusal("forbidden", "Invalid scope: `write` required")
                return write(viewer, input, **more) or {"success": True}

            return resolve

        lists = {"teams": list(self.teams.values()), "workflowStates": self.states, "issueLabels": self.labels}
        lists |= {"users": [self.owner, self.guest, self.app], "issues": self.issues, "comments": self.comments}
        lists |= {"agentSessions": self.sessions, "agentActivities": self.activities, "issueRelations": self.relations}
        return {
            "viewer": viewer,
            "organization": {"subscription": None if self.most_issues else _thing()},
            "team": lambda _, id: self._find(self.teams.values(), id, "Team"),
            "issue": lambda _, id: self.issue(id),
            "comment": lambda _, id: self._find(self.comments, id, "Comment"),
            **{name: self._connection(things.copy) for name, things in lists.items()},
            "issueCreate": writing(self._create_issue),
            "issueUpdate": writing(self._update_issue),
            "issueLabelCreate": writing(self._create_label),
            "commentCreate": writing(self._create_comment),
            "commentUpdate": writing(
                lambda _, it, id: self._find(self.comments, id, "Comment").update(it, editedAt=now(), updatedAt=now())
            ),
            "attachmentCreate": writing(lambda _, it: self.attachments.update({(it["issueId"], it["url"]): it})),
            "agentActivityCreate": writing(self._create_activity),
            "agentSessionUpdate": writing(lambda _, it, id: self._find(self.sessions, id, "AgentSession").update(it)),
        }

    def _connection(self, things):
        """The newest first, and by a cursor that names the last one seen."""

        def resolve(_, first=50, after=None, filter=None, includeArchived=False, orderBy=None):
            assert first <= 250
            ordered = (sorted(things(), key=lambda it: it[orderBy]) if orderBy else things())[::-1]
            rest = ordered[[it["id"] for it in ordered].index(after) + 1 :] if after else ordered
            found = [it for it in rest if _matches(it, filter or {}) and (includeArchived or not it.get("archivedAt"))]
            page = found[: min(first, self.page_size)]
            return {
                "nodes": page,
                "pageInfo": {"hasNextPage": len(found) > len(page), "endCursor": (page and page[-1]["id"]) or None},
            }

        return resolve

    def _create_label(self, viewer, wanted):
        if viewer["app"] if "teamId" in wanted else not self.may_make_workspace_labels:
            raise _refusal("forbidden", "You are not allowed to create labels in this team.")
        team = self._find(self.teams.values(), wanted["teamId"], "Team") if "teamId" in wanted else None
        self.labels.append(_thing(name=wanted["name"], isGroup=False, team=team))

    def _create_issue(self, viewer, wanted):
        if self.most_issues and len(self.issues) >= self.most_issues:
            raise _refusal("usage limit exceeded", "You've exceeded the free issue limit for this workspace.")
        parent, state = self.issue(wanted["parentId"]), self._find(self.states, wanted["stateId"], "WorkflowState")
        id, team = self._new_id(self.issues, wanted, "Issue"), parent["team"]["key"]
        self.new_issue(
            wanted["title"],
            wanted["description"],
            (),
            state["name"],
            team,
            id=id,
            parent=parent,
            labelIds=wanted["labelIds"],
        )

    def _update_issue(self, viewer, changes, id):
        issue, people = self.issue(id), [self.owner, self.guest, self.app]
        kept = issue["labelIds"]
        removed, added = changes.pop("removedLabelIds", ()), changes.pop("addedLabelIds", ())
        assert set(removed) <= set(kept)
        issue["labelIds"] = list(dict.fromkeys([*(it for it in kept if it not in removed), *added]))
        for name, things in (("state", self.states), ("assignee", people), ("delegate", people)):
            if f"{name}Id" in changes:
                issue[name] = self._find(things, changes.pop(f"{name}Id"), name)
        self.change(id, **changes)

    def _create_comment(self, viewer, wanted):
        body = wanted["body"].replace("<!--", "\\<!--").replace("~", "\\~") if self.escapes_markers else wanted["body"]
        id = self._new_id(self.comments, wanted, "Comment")
        self.comments.append(_thing(id=id, body=body, user=viewer, issue=self.issue(wanted["issueId"])))

    def _create_activity(self, viewer, wanted):
        session, content = self._find(self.sessions, wanted["agentSessionId"], "AgentSession"), wanted["content"]
        assert (viewer, content.keys()) == (self.app, {"type", "body"})
        assert content["type"] in ("thought", "elicitation", "response", "error")
        id = self._new_id(self.activities, wanted, "AgentActivity")
        said = {"type": content["type"], "content": content, "ephemeral": wanted.get("ephemeral", False)}
        assert not said["ephemeral"] or said["type"] == "thought"
        self.activities.append(_thing(id=id, user=viewer, agentSession=session, **said))

    def _new_id(self, things, wanted, kind):
        assert UUID(wanted["id"]).version == 4
        if any(it["id"] == wanted["id"] for it in things):
            raise _input_error(f"conflict on insert of {kind}")
        return wanted["id"]

    def _find(self, things, id, kind):
        if found := next((it for it in things if id in (it["id"], it.get("identifier"))), None):
            return found
        raise _input_error(f"Entity not found: {kind}")

    def _state(self, team, name):
        return next(it for it in self.states if it["team"] is team and it["name"] == name)

    def _label(self, name):
        if not any(it["name"] == name for it in self.labels):
            self.labels.append(_thing(name=name, isGroup=False))
        return next(it for it in self.labels if it["name"] == name)

    def _brief(self, issue):
        team = {name: issue["team"][name] for name in ("id", "key", "name")}
        return {"id": issue["id"], "identifier": issue["identifier"], "team": team, "teamId": team["id"]}

    def _who(self, person):
        return {name: person[name] for name in ("id", "name", "email")}

    def _session_event(self, action, session):
        comment = {"id": session["comment"]["id"], "body": session["comment"]["body"]}
        comment["userId"] = (session["comment"]["user"] or {}).get("id")
        sent = {"id": session["id"], "createdAt": session["createdAt"], "appUserId": self.app["id"], "comment": comment}
        sent |= {
            "creator": self._who(session["creator"]),
            "issue": self._brief(session["issue"]),
            "issueId": session["issue"]["id"],
        }
        return {"type": "AgentSessionEvent", "action": action, "createdAt": now(), "agentSession": sent}


def unknown_fields(payload):
    """Those of a webhook that Linear's schema does not declare."""

    def unknown(value, type):
        while hasattr(type, "of_type"):
            type = type.of_type
        if not (isinstance(value, dict) and hasattr(type, "fields")):
            return []
        deeper = (it for name in value if name in type.fields for it in unknown(value[name], type.fields[name].type))
        return [*(value.keys() - type.fields.keys()), *deeper]

    types = _schema().type_map
    if "data" not in payload:
        return unknown(payload, types["AgentSessionEventWebhookPayload"])
    return unknown(payload, types["EntityWebhookPayload"]) + unknown(
        payload["data"], types[f"{payload['type']}WebhookPayload"]
    )
