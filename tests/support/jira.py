"""A stand-in for the project SHOP on Jira Cloud, held to Jira's OpenAPI document."""

import gzip
import itertools
import json
import re
from base64 import b64encode
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

from tests.support.openapi import Document, HeldStandIn, route
from tests.support.selection import shared_file
from tests.support.standin import Answer

EMAIL, TOKEN, PAGE_SIZE = "farm@example.com", "the-tests-jira-token", 7
FARM = {"accountId": "1:farm", "accountType": "atlassian", "displayName": "Farm", "emailAddress": EMAIL}
HIDDEN = {"accountId": "1:hidden", "accountType": "atlassian", "displayName": "Reviewer"}  # reviewer@example.com
CUSTOMER = {"accountId": "1:customer", "accountType": "customer", "displayName": "Customer"}

_STATUSES = {
    "Idea": "new",
    "To Do": "new",
    "deferred": "new",
    "In Progress": "indeterminate",
    "In Review": "indeterminate",
    "Done": "done",
    "Resolved": "done",
}
CLOUD_ID = "11111111-2222-4333-8444-555555555555"
_API = "/rest/api/3"
_ISSUE = f"{_API}/issue/{{issueIdOrKey}}"
_JQL = re.compile(
    r'project = "SHOP" AND (?:updated >= -\d+m|(?:component = (?P<component>"(?:[^"\\]|\\.)*") AND )?'
    r"issuetype (?P<kind>in|not in) subTaskIssueTypes\(\) AND "
    r'(?:statusCategory != Done|status = "(?P<status>[\w ]+)")) ORDER BY created ASC'
)
# The OpenAPI document lets a body be anything. These are the rules of ADF for the nodes that farm writes.
_WITHIN = ("paragraph", "codeBlock", "bulletList", "orderedList")
_CHILDREN = {
    "doc": (*_WITHIN, "heading", "blockquote", "rule"),
    **dict.fromkeys(("paragraph", "heading"), ("text", "hardBreak")),
    **dict.fromkeys(("bulletList", "orderedList"), ("listItem",)),
    **dict.fromkeys(("listItem", "blockquote"), _WITHIN),
    "codeBlock": ("text",),
}


@cache
def _document():
    return Document(json.loads(gzip.decompress(shared_file("specs/jira-cloud-v3.openapi.json.gz").read_bytes())))


def check_adf(node):
    assert len(json.dumps(node)) <= 32_767
    assert node["type"] != "text" or node["text"]
    assert node["type"] not in ("listItem", "blockquote", "bulletList", "orderedList") or node["content"]
    assert node["type"] != "listItem" or node["content"][0]["type"] in _WITHIN[:2]
    marks = [it["type"] for it in node.get("marks", ())]
    assert len(marks) == len(set(marks))
    assert "code" not in marks or set(marks) <= {"code", "link"}
    for child in node.get("content", ()):
        assert child["type"] in _CHILDREN[node["type"]]
        check_adf(child)
    return node


def plain(text):
    content = [{"type": "paragraph", "content": [{"type": "text", "text": text}]}] if text else []
    return {"type": "doc", "version": 1, "content": content}


def _status(name):
    return {"name": name, "statusCategory": {"key": _STATUSES[name]}}


def _field(id, required):
    return {"key": id, "name": id.title(), "required": required, "operations": ["set"], "schema": {"type": "string"}}


class Jira(HeldStandIn):
    def __init__(self):
        self.issues, self.comments, self.blockers, self.links = {}, {}, {}, {}
        self.unreachable, self.unindexed = set(), set()  # statuses; keys that a search does not show yet
        self.first_status, self.moved = "To Do", set()  # of sub-tasks; keys whose status has been changed
        self.statuses = {"1": list(_STATUSES), "5": list(_STATUSES)}  # of tasks, and of sub-tasks
        self.screen = dict.fromkeys(("summary", "description", "labels"), False)  # whether each field is required
        self.asking, self.lacking = set(), set()  # statuses whose transition requires a field; permissions
        self.scopes, self.is_service_desk = None, False  # a token with scopes is served only at `gateway`
        self.page_size, self._ids = PAGE_SIZE, itertools.count(1)
        super().__init__(_document())
        self.gateway = f"{self.url}/ex/jira/{CLOUD_ID}"

    def new_issue(self, title, body="", labels=(), component=None, **fields):
        key, kind = f"SHOP-{len(self.issues) + 1}", {"name": "Task", "subtask": False}
        texts = {"summary": title, "description": plain(body), "labels": list(labels), "status": _status("To Do")}
        self.issues[key] = {**texts, "issuetype": kind, "components": [{"name": component}] * bool(component), **fields}
        self.comments[key] = []
        return key

    def say(self, key, body, by):
        updated = f"{datetime.now(UTC):%FT%T.%f}"[:-3] + "+0000"
        self.comments[key].append({"id": str(next(self._ids)), "author": by, "body": body, "updated": updated})
        return self.comments[key][-1]

    def move(self, key, status):
        self.issues[key]["status"] = _status(status)
        self.moved.add(key)

    def seen_by_customers(self, key):
        return [it for it in self.comments[key] if self.is_service_desk and it.get("jsdPublic", True)]

    def answer(self, request):
        if request.path == "/_edge/tenant_info":
            return Answer(200, {"cloudId": CLOUD_ID})
        path = request.path.removeprefix(f"/ex/jira/{CLOUD_ID}")
        if self.scopes is not None:
            reads = request.method == "GET" or path.endswith("/jql")
            if path == request.path:
                request = replace(request, headers={})
            elif ("read:jira-work" if reads else "write:jira-work") not in self.scopes:
                return Answer(401, {"code": 401, "message": "Unauthorized; scope does not match"})
        return super().answer(replace(request, path=path))

    def refusal(self, request):
        if request.headers.get("Authorization") != f"Basic {b64encode(f'{EMAIL}:{TOKEN}'.encode()).decode()}":
            # As Jira does, it takes the caller for a stranger.
            if request.path.endswith("/jql"):
                return Answer(200, {"issues": [], "isLast": True}, {"X-Seraph-LoginReason": "AUTHENTICATED_FAILED"})
            return Answer(401 if request.path.endswith("/myself") else 404)
        key = re.match(rf"{_API}/issue/(SHOP-[^/]+)", request.path)
        if key and key[1] not in self.issues:
            return Answer(404, {"errorMessages": ["No such issue"]})
        right = {"issue": "CREATE_ISSUES", "assignee": "ASSIGN_ISSUES", "remotelink": "LINK_ISSUES"}
        if right.get(request.path.rpartition("/")[2]) in self.lacking:
            return Answer(403, {"errorMessages": ["You do not have the permission"]})
        return None

    def _bean(self, key, names):
        def brief(other):
            return self._bean(other, ("summary", "status"))

        fields = dict(self.issues[key])
        if "subtasks" in names:
            fields["subtasks"] = [brief(it) for it, child in self.issues.items() if child.get("parent") == {"key": key}]
        if "parent" in names and "parent" in fields:
            fields["parent"] = brief(fields["parent"]["key"])
        if "issuelinks" in names:
            inward = [{"inwardIssue": brief(it)} for it in self.blockers.get(key, ())]
            outward = [{"outwardIssue": brief(it)} for it, by in self.blockers.items() if key in by]
            fields["issuelinks"] = [{"type": {"name": "Blocks"}, **it} for it in (*inward, *outward)]
        fields["comment"] = {"comments": self.comments[key][:PAGE_SIZE], "total": len(self.comments[key])}
        return {"key": key, "fields": {name: fields[name] for name in names if name in fields}}

    @route("GET", f"{_API}/myself")
    def _myself(self, request):
        return FARM

    @route("GET", f"{_API}/mypermissions")
    def _permissions(self, request):
        rights = {
            name: {"havePermission": name not in self.lacking} for name in request.query["permissions"].split(",")
        }
        return {"permissions": rights} if request.query["projectKey"] == "SHOP" else Answer(404)

    @route("GET", f"{_API}/project/{{projectIdOrKey}}/statuses")
    def _kinds(self, request, _):
        return [
            {"id": id, "name": name, "subtask": id == "5", "statuses": list(map(_status, self.statuses[id]))}
            for id, name in (("1", "Task"), ("5", "Subtask"))
        ]

    @route("GET", f"{_API}/serverInfo")
    def _server(self, request):
        return {"baseUrl": self.url}

    @route("GET", f"{_API}/issue/createmeta/{{projectIdOrKey}}/issuetypes/{{issueTypeId}}")
    def _create_screen(self, request, *_):
        fields = [{"fieldId": id, **_field(id, required)} for id, required in self.screen.items()]
        return {"fields": fields, "total": len(fields)}

    @route("GET", f"{_ISSUE}/editmeta")
    def _edit_screen(self, request, _):
        return {"fields": {id: _field(id, required) for id, required in self.screen.items()}}

    @route("GET", f"{_ISSUE}/changelog")
    def _changes(self, request, key):
        changes = [{"items": [{"fieldId": it}]} for it in ["description", *["status"] * (key in self.moved)]]
        return {"values": changes[int(request.query["startAt"]) :][:1], "total": len(changes)}

    @route("GET", f"{_API}/project/{{projectIdOrKey}}/components")
    def _components(self, request, _):
        return [{"name": name} for name in ('web "shop"', "api")]

    @route("GET", f"{_API}/user/assignable/search")
    def _assignable(self, request):
        known = {EMAIL: FARM, "reviewer@example.com": HIDDEN, HIDDEN["accountId"]: HIDDEN}
        return [it for name, it in known.items() if name == request.query.get("query", request.query.get("accountId"))]

    @route("POST", f"{_API}/search/jql")
    def _search(self, request):
        jql, start = _JQL.fullmatch(request.body["jql"]), int(request.body.get("nextPageToken", 0))
        keys = [
            key
            for key, it in self.issues.items()
            if key not in self.unindexed
            if not jql["kind"] or it["issuetype"]["subtask"] == (jql["kind"] == "in")
            if not jql["kind"] or jql["status"] or it["status"]["statusCategory"]["key"] != "done"
            if jql["status"] in (None, it["status"]["name"])
            if not jql["component"] or {"name": json.loads(jql["component"])} in it["components"]
        ]
        end = start + min(self.page_size, request.body["maxResults"])
        more = {"nextPageToken": str(end)} if len(keys) > end else {}
        issues = [self._bean(key, request.body.get("fields", ())) for key in keys[start:end]]
        return {"issues": issues, "isLast": not more, **more}

    @route("GET", _ISSUE)
    def _issue(self, request, key):
        return self._bean(key, request.query["fields"].split(","))

    @route("POST", f"{_API}/issue")
    def _create(self, request):
        fields = request.body["fields"]
        assert (fields["issuetype"], fields["project"]) == ({"id": "5"}, {"key": "SHOP"})
        kind, description = {"name": "Subtask", "subtask": True}, check_adf(fields["description"])
        key = self.new_issue(
            fields["summary"], "", fields["labels"], issuetype=kind, parent=fields["parent"], description=description
        )
        self.issues[key]["status"] = _status(self.first_status)
        self.unindexed.add(key)
        return Answer(201, {"key": key})

    @route("PUT", _ISSUE)
    def _edit(self, request, key):
        issue = self.issues[key]
        issue |= {name: check_adf(it) for name, it in request.body.get("fields", {}).items()}
        for change in request.body.get("update", {}).get("labels", ()):
            ((verb, name),) = change.items()
            if " " in name:
                return Answer(400, {"errors": {"labels": "A label has no spaces"}})
            issue["labels"] = [it for it in issue["labels"] if it != name] + [name] * (verb == "add")
        return Answer(204)

    @route("PUT", f"{_ISSUE}/assignee")
    def _assign(self, request, key):
        self.issues[key]["assignee"] = next(it for it in (FARM, HIDDEN) if it["accountId"] == request.body["accountId"])
        return Answer(204)

    @route("GET", f"{_ISSUE}/transitions")
    def _transitions(self, request, key):
        ways = [{"id": str(id), "name": f"Go {id}", "to": _status(name)} for id, name in enumerate(_STATUSES)]
        for way in ways if "expand" in request.query else ():
            way["fields"] = {"resolution": _field("resolution", way["to"]["name"] in self.asking)}
        open = set(self.statuses["5" if self.issues[key]["issuetype"]["subtask"] else "1"]) - self.unreachable
        return {"transitions": [it for it in ways if it["to"]["name"] in open]}

    @route("POST", f"{_ISSUE}/transitions")
    def _move(self, request, key):
        self.move(key, list(_STATUSES)[int(request.body["transition"]["id"])])
        return Answer(204)

    @route("GET", f"{_ISSUE}/comment")
    def _comments(self, request, key):
        start = int(request.query["startAt"])
        return {"comments": self.comments[key][start : start + PAGE_SIZE], "total": len(self.comments[key])}

    @route("POST", f"{_ISSUE}/comment")
    def _comment(self, request, key):
        comment = self.say(key, check_adf(request.body["body"]), FARM)
        internal = {"key": "sd.public.comment", "value": {"internal": True}} in request.body.get("properties", ())
        comment["jsdPublic"] = not (self.is_service_desk and internal)
        return Answer(201, comment)

    @route("POST", f"{_ISSUE}/remotelink")
    def _link(self, request, key):
        self.links[key, request.body["globalId"]] = request.body["object"]
        return Answer(201, {"id": 1})
