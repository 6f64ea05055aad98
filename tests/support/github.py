"""A stand-in for one repository on a GitHub Enterprise Server, held to GitHub's OpenAPI document."""

import hashlib
import itertools
import json
from datetime import UTC, datetime, timedelta
from functools import cache
from urllib.parse import urlencode

import jwt

from tests.support.github_specs import published
from tests.support.openapi import Document, HeldStandIn, route
from tests.support.standin import Answer

TOKEN, APP_ID, PAGE_SIZE = "ghp_theTestsToken", "42", 7
FARM, WRITER, STRANGER = "farm", "writer", "stranger"
_REPO, _MISSING = "/repos/{owner}/{repo}", {"message": "Not Found"}
_ISSUE, _PULL = f"{_REPO}/issues/{{issue_number}}", f"{_REPO}/pulls/{{pull_number}}"


@cache
def _document():
    return Document(published("openapi"))


def user(login):
    return {"login": login, "id": sum(login.encode()), "type": "Bot" if login.endswith("[bot]") else "User"}


class GitHub(HeldStandIn):
    prefix = "/api/v3"

    def __init__(self, private=True):
        self.private, self.app_key, self.app_tokens = private, None, []
        self.spent = 0  # of the allowance
        self.roles = {FARM: "write", WRITER: "write"}
        self.began = datetime(2026, 1, 1, tzinfo=UTC)
        self.issues, self.events, self.comments, self.blockers = {}, {}, [], {}
        self.pulls, self.tips, self.reviews, self.remarks, self.runs, self.statuses = {}, {}, [], [], [], []
        self.pushes = []  # the newest first
        self._ids, self._clock = itertools.count(1), itertools.count(0, 10)
        super().__init__(_document())
        self.git_url = f"{self.url}/team/shop.git"

    # What people and CI do.

    def new_issue(self, title, body="", labels=(), by=WRITER):
        number = next(self._ids)
        address = f"{self.url}/team/shop/issues/{number}"
        self.issues[number] = {"number": number, "title": title, "body": body, "state": "open", "labels": []}
        self.events[number] = []
        self.edit(number, user=user(by), html_url=address, assignees=[])
        for label in labels:
            self.put_label(number, label, by)
        return number

    def edit(self, number, **changes):
        self.issues[number] |= {**changes, "updated_at": self._tick()}

    def _tick(self):
        """Ten seconds after whatever came before."""
        return f"{self.began + timedelta(seconds=next(self._clock)):%FT%TZ}"

    def put_label(self, number, name, by):
        if {"name": name} not in (labels := self.issues[number]["labels"]):
            self.edit(number, labels=[*labels, {"name": name}])
            event = {"event": "labeled", "actor": user(by), "label": {"name": name}}
            self.events[number].append({**event, "created_at": self.issues[number]["updated_at"]})

    def say(self, number, text, by):
        self.edit(number)
        id, issue = next(self._ids), self.issues[number]
        times = dict.fromkeys(("created_at", "updated_at"), issue["updated_at"])
        self.comments.append(
            {"id": id, "body": text, "user": user(by), "html_url": f"{issue['html_url']}#issuecomment-{id}", **times}
        )
        return self.comments[-1]

    def push(self, branch, path):
        self.tips[branch] = hashlib.sha1(f"{branch} {path}".encode()).hexdigest()
        self.pushes.insert(0, {"ref": f"refs/heads/{branch}", "after": self.tips[branch], "timestamp": self._tick()})
        return self.tips[branch]

    def report(self, commit, name, state, output="", **more):
        """As a check run, or by a toss of its name as a status."""
        if len(name) % 2 and not more:
            self.statuses = [it for it in self.statuses if (it[0], it[1]["context"]) != (commit, name)]
            self.statuses.append((commit, {"context": name, "state": state, "description": output}))
            return
        self.runs = [it for it in self.runs if more or (it["head_sha"], it["name"]) != (commit, name)]
        result = {"status": "in_progress"} if state == "pending" else {"status": "completed", "conclusion": state}
        said = {"summary": output, "annotations_count": int(bool(more))}
        self.runs.append({"id": next(self._ids), "name": name, "head_sha": commit, "output": said, **result, **more})

    def review(self, number, by, commit, approves, text="", remark=None):
        id, state = next(self._ids), "APPROVED" if approves else "CHANGES_REQUESTED"
        verdict = {"state": state, "body": text, "commit_id": commit, "submitted_at": self._tick()}
        self.reviews.append({"id": id, "user": user(by), **verdict})
        self.remarks += [{"pull_request_review_id": id, "path": "a.txt", "line": 1, "body": remark}] * bool(remark)
        return id

    def dismiss(self, number, id):
        next(it for it in self.reviews if it["id"] == id)["state"] = "DISMISSED"

    # The API. The document leaves 304 and 401, which any operation may give, to GitHub's general documentation.

    def answer(self, request):
        if request.path == "/logs":
            assert "Authorization" not in request.headers
            return Answer(
                200, b"2026-01-01T00:00:00.1Z \x1b[31mFAILED\x1b[0m sum\n##[error]Exit 1\n" + b"tidying\n" * 9000
            )
        answer = super().answer(request)
        if request.method == "GET" and answer.status == 200:
            answer.headers["ETag"] = f'"{hashlib.sha1(json.dumps(answer.body).encode()).hexdigest()}"'
            if request.headers.get("If-None-Match") == answer.headers["ETag"]:
                return Answer(304)
        self.spent += 1
        return answer

    def refusal(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.path.endswith(("/app", "/installation", "/access_tokens")):
            claims = jwt.decode(token, self.app_key, ["RS256"], issuer=APP_ID)
            assert claims["exp"] - claims["iat"] <= 600
        elif token not in (TOKEN, *self.app_tokens):
            return Answer(401, {"message": f"Bad credentials {token}"})
        self._me = "shopbot[bot]" if token in self.app_tokens else FARM
        return None

    def _page(self, request, items, wrap=lambda items: items):
        page = int(request.query.get("page", 1))
        onward = f'<{self.url}/repositories/1/anything?{urlencode(request.query | {"page": page + 1})}>; rel="next"'
        headers = {"Link": onward} if len(items) > page * PAGE_SIZE else {}
        return Answer(200, wrap(items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]), headers)

    @route("GET", "/user")
    def _user(self, request):
        return user(FARM)

    @route("GET", "/app")
    def _app(self, request):
        return {"id": int(APP_ID), "slug": "shopbot"}

    @route("GET", f"{_REPO}/installation")
    def _installation(self, request, *_):
        return {"id": 7}

    @route("POST", "/app/installations/{installation_id}/access_tokens")
    def _grant(self, request, id):
        assert (id, request.body) == ("7", {"repositories": ["shop"]})
        self.app_tokens.append(f"ghs_{next(self._ids)}")
        return Answer(201, {"token": self.app_tokens[-1]})

    @route("GET", _REPO)
    def _project(self, request, *name):
        facts = {"private": self.private, "has_issues": True, "default_branch": "main", "permissions": {"push": True}}
        return facts if name == ("team", "shop") else Answer(404, _MISSING)

    @route("GET", f"{_REPO}/collaborators/{{username}}/permission")
    def _permission(self, request, _owner, _repo, name):
        role = self.roles.get(name, "read")
        return {"permission": "read" if role == "triage" else role, "role_name": role}

    @route("GET", f"{_REPO}/assignees/{{assignee}}")
    def _assignable(self, request, _owner, _repo, name):
        return Answer(204) if name in self.roles else Answer(404, _MISSING)

    @route("GET", f"{_REPO}/issues")
    def _issues(self, request, *_):
        pulls = [{**self.issues[next(iter(self.issues))], "number": it, "pull_request": {}} for it in self.pulls]
        return self._page(request, [it for it in self.issues.values() if it["state"] == "open"] + pulls)

    @route("GET", _ISSUE)
    def _issue(self, request, _owner, _repo, number):
        return self.issues.get(int(number)) or Answer(404, _MISSING)

    @route("PATCH", _ISSUE)
    def _change(self, request, _owner, _repo, number):
        changes = request.body
        self.edit(
            int(number),
            **changes | ({"assignees": [*map(user, changes["assignees"])]} if "assignees" in changes else {}),
        )
        return self.issues[int(number)]

    @route("GET", f"{_ISSUE}/events")
    def _events(self, request, _owner, _repo, number):
        return self._page(request, self.events[int(number)])

    @route("GET", f"{_ISSUE}/dependencies/blocked_by")
    def _blocked_by(self, request, _owner, _repo, number):
        return self._page(request, [self.issues[it] for it in self.blockers.get(int(number), ())])

    @route("POST", f"{_ISSUE}/labels")
    def _label(self, request, _owner, _repo, number):
        for name in request.body["labels"]:
            self.put_label(int(number), name, self._me)
        return self.issues[int(number)]["labels"]

    @route("DELETE", f"{_ISSUE}/labels/{{name}}")
    def _unlabel(self, request, _owner, _repo, number, name):
        self.edit(int(number), labels=[it for it in self.issues[int(number)]["labels"] if it["name"] != name])
        return self.issues[int(number)]["labels"]

    @route("GET", f"{_ISSUE}/comments")
    def _comments(self, request, _owner, _repo, number):
        return self._page(request, [it for it in self.comments if f"/{number}#" in it["html_url"]])

    @route("GET", f"{_REPO}/issues/comments")
    def _all_comments(self, request, *_):
        return self._page(request, [it for it in self.comments if it["updated_at"] >= request.query["since"]])

    @route("POST", f"{_ISSUE}/comments")
    def _comment(self, request, _owner, _repo, number):
        if int(number) not in self.issues:
            return Answer(404, _MISSING)
        if len(request.body["body"]) > 65_536:
            return Answer(422, {"message": "Validation Failed"})
        return Answer(201, self.say(int(number), request.body["body"], self._me))

    def _pull(self, number):
        pull = self.pulls[int(number)]
        return pull | {"head": {"sha": self.tips[pull["head"]["ref"]]} | pull["head"]}

    @route("GET", f"{_REPO}/pulls")
    def _pulls(self, request, *_):
        branch = request.query.get("head", "").removeprefix("team:")
        found = (self._pull(it) for it in self.pulls)
        return self._page(request, [it for it in found if (it["state"], it["head"]["ref"]) == ("open", branch)])

    @route("POST", f"{_REPO}/pulls")
    def _open(self, request, *_):
        number, sides = next(self._ids), {it: {"ref": request.body[it], "repo": {"id": 1}} for it in ("head", "base")}
        facts = {
            "number": number,
            "html_url": f"{self.url}/team/shop/pull/{number}",
            "state": "open",
            "mergeable": True,
        }
        self.pulls[number] = request.body | sides | facts
        return Answer(201, self._pull(number))

    @route("GET", _PULL)
    def _get_pull(self, request, _owner, _repo, number):
        return self._pull(number)

    @route("PATCH", _PULL)
    def _update(self, request, _owner, _repo, number):
        self.pulls[int(number)] |= request.body
        return self._pull(number)

    @route("PUT", f"{_PULL}/merge")
    def _merge(self, request, _owner, _repo, number):
        if request.body["sha"] != self._pull(number)["head"]["sha"]:
            return Answer(409, {"message": "The head has moved"})
        self.pulls[int(number)] |= {"state": "closed", "merged_at": "2026-01-01T00:00:00Z"}
        return {"merged": True}

    @route("GET", f"{_PULL}/reviews")
    def _reviews(self, request, *_):
        return self._page(request, self.reviews)

    @route("GET", f"{_REPO}/activity")
    def _activity(self, request, *_):
        return [it for it in self.pushes if it["ref"] == request.query["ref"]]

    @route("GET", f"{_PULL}/comments")
    def _remarks(self, request, *_):
        return self._page(request, self.remarks)

    @route("GET", f"{_REPO}/commits/{{ref}}/check-runs")
    def _runs(self, request, _owner, _repo, commit):
        return self._page(request, [it for it in self.runs if it["head_sha"] == commit], lambda it: {"check_runs": it})

    @route("GET", f"{_REPO}/commits/{{ref}}/status")
    def _statuses(self, request, _owner, _repo, commit):
        return self._page(request, [it for sha, it in self.statuses if sha == commit], lambda it: {"statuses": it})

    @route("GET", f"{_REPO}/check-runs/{{check_run_id}}/annotations")
    def _annotations(self, request, *_):
        return [{"path": "sum.py", "start_line": 3, "message": "Off by one"}]

    @route("GET", f"{_REPO}/actions/jobs/{{job_id}}/logs")
    def _log(self, request, *_):
        return Answer(302, headers={"Location": f"{self.url}/logs?signed=yes"})
