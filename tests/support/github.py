"""A stand-in for one repository on a GitHub Enterprise Server, held to GitHub's published schemas."""

import hashlib
import itertools
import json
import re
from datetime import UTC, datetime, timedelta
from functools import cache
from urllib.parse import urlencode

import jwt
from graphql import GraphQLError, build_client_schema, graphql_sync

from tests.support.github_specs import published
from tests.support.openapi import Document, HeldStandIn, route
from tests.support.standin import Answer

TOKEN, APP_ID, PAGE_SIZE = "ghp_theTestsToken", "42", 7
FARM, WRITER, STRANGER = "farm", "writer", "stranger"
_REPO, _MISSING = "/repos/{owner}/{repo}", {"message": "Not Found"}
_FORBIDDEN = {"message": "Resource not accessible by personal access token"}
_ISSUE, _PULL = f"{_REPO}/issues/{{issue_number}}", f"{_REPO}/pulls/{{pull_number}}"


@cache
def _document():
    return Document(published("openapi"))


@cache
def _schema():
    return build_client_schema(published("graphql-schema"), assume_valid=True)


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
        self.page_size, self.workflow_runs = PAGE_SIZE, []
        self.denied = []  # patterns of the requests for which a fine-grained token has no permission
        self.methods, self.rules = ["merge", "squash", "rebase"], []  # the repository's, and its rulesets' for main
        self.classic, self.is_admin = {}, False  # protection of main: contexts, strict, linear, queue
        self.holds = {}  # by commit: the one of main that it has
        self.queue, self.removals = [], []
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
        held = self.holds[self.tips[branch]] if branch in self.tips else self.tips.get("main")
        self.tips[branch] = hashlib.sha1(f"{branch} {path}".encode()).hexdigest()
        self.holds[self.tips[branch]] = held
        self.pushes.insert(0, {"ref": f"refs/heads/{branch}", "after": self.tips[branch], "timestamp": self._tick()})
        return self.tips[branch]

    def merge_main_into(self, branch):
        commit = self.push(branch, self.tips["main"])
        self.holds[commit] = self.tips["main"]
        return commit

    def protect(self, *checks, strict=False):
        """With a ruleset."""
        required = [{"context": it} for it in checks]
        self.rule(
            "required_status_checks", required_status_checks=required, strict_required_status_checks_policy=strict
        )

    def rule(self, type, **parameters):
        self.rules.append({"type": type, "ruleset_id": 5} | ({"parameters": parameters} if parameters else {}))

    def drop(self, number, reason, tested):
        """From the merge queue, which had tested a commit of its own."""
        self.queue.remove(number)
        event = {"createdAt": self._tick(), "reason": reason, "beforeCommit": {"oid": tested}}
        self.removals.append({"__typename": "RemovedFromMergeQueueEvent", **event})

    def run_workflow(self, commit, file, conclusion, event="pull_request", **jobs):
        """Each event makes a run and a suite of its own, and the earlier ones' check runs stay listed."""
        id, path = next(self._ids), f".github/workflows/{file}"
        run = {"id": id, "check_suite_id": id + 1000, "workflow_id": sum(file.encode()), "path": path, "event": event}
        self.workflow_runs.insert(0, run | {"head_sha": commit, "conclusion": conclusion})
        for name, state in jobs.items():
            self.report(commit, name, state, "Summed up", app={"slug": "github-actions"}, check_suite={"id": id + 1000})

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
        self.reviews.append({"id": id, "user": user(by), "pull_request_url": str(number), **verdict})
        self.pulls[number]["updated_at"] = verdict["submitted_at"]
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
        if request.path == "/api/graphql":
            self.spent += 1
            return self.refusal(request) or self._graphql(request.body)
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
        if any(re.search(it, f"{request.method} {request.path}") for it in self.denied):
            return Answer(403, _FORBIDDEN)
        self._me = "shopbot[bot]" if token in self.app_tokens else FARM
        return None

    def _page(self, request, items, wrap=lambda items: items):
        page = int(request.query.get("page", 1))
        onward = f'<{self.url}/repositories/1/anything?{urlencode(request.query | {"page": page + 1})}>; rel="next"'
        size = min(self.page_size, int(request.query.get("per_page", 30)))
        headers = {"Link": onward} if len(items) > page * size else {}
        return Answer(200, wrap(items[(page - 1) * size : page * size]), headers)

    def _graphql(self, asked):
        def pull(_, number):
            removals = {"nodes": self.removals[-1:]}
            return {"id": f"PR_{number}", "isInMergeQueue": number in self.queue, "timelineItems": removals}

        def enqueue(_, input):
            if input["expectedHeadOid"] != self._pull(number := int(input["pullRequestId"][3:]))["head"]["sha"]:
                raise GraphQLError("The head has moved")
            self.queue.append(number)
            return {}

        repository = {
            "pullRequest": pull,
            "mergeQueue": {"configuration": {"mergeMethod": "SQUASH"}} if self._has_queue() else None,
            "ref": {"refUpdateRule": {"requiresLinearHistory": "linear" in self.classic} if self.classic else None},
        }
        root = {"repository": repository, "enqueuePullRequest": enqueue}
        result = graphql_sync(_schema(), asked["query"], root, variable_values=asked["variables"])
        assert result.data is not None, result.errors
        return Answer(200, result.formatted)

    def _has_queue(self):
        return "queue" in self.classic or any(it["type"] == "merge_queue" for it in self.rules)

    def _is_behind(self, commit):
        return self.holds.get(commit) != self.tips.get("main")

    def _merge_state(self, commit):
        policies = (it.get("parameters", {}).get("strict_required_status_checks_policy") for it in self.rules)
        if self._is_behind(commit) and (self.classic.get("strict") or any(policies)):
            return "behind"
        results = (it.get("conclusion") for it in self.runs if it["head_sha"] == commit)
        return "clean" if all(it in ("success", "skipped") for it in results) else "unstable"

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
        keys = {"merge": "allow_merge_commit", "squash": "allow_squash_merge", "rebase": "allow_rebase_merge"}
        facts |= {key: method in self.methods for method, key in keys.items()}
        return facts if name == ("team", "shop") else Answer(404, _MISSING)

    @route("GET", f"{_REPO}/rules/branches/{{branch}}")
    def _rules(self, request, *_):
        return self._page(request, self.rules)

    @route("GET", f"{_REPO}/rulesets/{{ruleset_id}}")
    def _ruleset(self, request, *_):
        return {"current_user_can_bypass": "always" if self.is_admin else "never"}

    @route("GET", f"{_REPO}/branches/{{branch}}")
    def _branch(self, request, *_):
        """It shows anybody the required checks, but not whether they are strict."""
        contexts = self.classic.get("contexts", [])
        required = {"contexts": contexts, "enforcement_level": "non_admins" if contexts else "off"}
        return {"protection": {"required_status_checks": required}}

    @route("GET", f"{_REPO}/branches/{{branch}}/protection/required_status_checks")
    def _required(self, request, *_):
        told = {"contexts": self.classic["contexts"], "strict": bool(self.classic.get("strict"))}
        return told if self.is_admin else Answer(404, _MISSING)

    @route("GET", f"{_REPO}/compare/{{basehead}}")
    def _compare(self, request, _owner, _repo, sides):
        return {"behind_by": int(self._is_behind(sides.removeprefix("main...")))}

    @route("POST", f"{_REPO}/git/refs")
    def _new_ref(self, request, *_):
        assert not request.body["ref"]
        return Answer(422, {"message": "Validation Failed"})

    @route("POST", f"{_REPO}/issues")
    def _new_issue(self, request, *_):
        assert not request.body["title"]
        return Answer(422, {"message": "Validation Failed"})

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
        found = [
            it for it in [*self.issues.values(), *pulls] if request.query.get("state", "open") in ("all", it["state"])
        ]
        return self._page(request, _sorted(request, found))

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
        if int(number) not in self.issues:
            return Answer(404, _MISSING)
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
        commit = self.tips[pull["head"]["ref"]]
        return {"mergeable_state": self._merge_state(commit)} | pull | {"head": {"sha": commit} | pull["head"]}

    @route("GET", f"{_REPO}/pulls")
    def _pulls(self, request, *_):
        branch = request.query.get("head", "").removeprefix("team:")
        found = [self._pull(it) for it in self.pulls]
        if request.query.get("state") == "all":
            return self._page(request, _sorted(request, found))
        return self._page(request, [it for it in found if (it["state"], it["head"]["ref"]) == ("open", branch)])

    @route("POST", f"{_REPO}/pulls")
    def _open(self, request, *_):
        if request.body["head"] == request.body["base"]:
            return Answer(422, {"message": "Validation Failed"})
        number, sides = next(self._ids), {it: {"ref": request.body[it], "repo": {"id": 1}} for it in ("head", "base")}
        facts = {
            "number": number,
            "html_url": f"{self.url}/team/shop/pull/{number}",
            "state": "open",
            "mergeable": True,
            "updated_at": self._tick(),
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
        if self._has_queue() and not self.is_admin:
            return Answer(405, {"message": "Changes must be made through the merge queue"})
        if self._merge_state(request.body["sha"]) == "behind" and not self.is_admin:
            return Answer(405, {"message": "1 of 1 required status checks are expected."})
        if request.body["merge_method"] not in self.methods:
            return Answer(405, {"message": "Merge commits are not allowed on this repository."})
        self.pulls[int(number)] |= {"state": "closed", "merged_at": "2026-01-01T00:00:00Z"}
        return {"merged": True}

    @route("GET", f"{_PULL}/reviews")
    def _reviews(self, request, _owner, _repo, number):
        return self._page(request, [it for it in self.reviews if it["pull_request_url"] == number])

    @route("GET", f"{_REPO}/activity")
    def _activity(self, request, *_):
        return [it for it in self.pushes if it["ref"] == request.query["ref"]]

    @route("GET", f"{_PULL}/comments")
    def _remarks(self, request, *_):
        return self._page(request, self.remarks)

    @route("GET", f"{_REPO}/commits/{{ref}}/check-runs")
    def _runs(self, request, _owner, _repo, commit):
        return self._page(request, [it for it in self.runs if it["head_sha"] == commit], lambda it: {"check_runs": it})

    @route("GET", f"{_REPO}/actions/runs")
    def _workflow_runs(self, request, *_):
        runs = [it for it in self.workflow_runs if it["head_sha"] == request.query.get("head_sha")]
        return self._page(request, runs, lambda it: {"workflow_runs": it})

    @route("GET", f"{_REPO}/actions/runs/{{run_id}}/jobs")
    def _jobs(self, request, _owner, _repo, id):
        own = (it for it in self.runs if it.get("check_suite") == {"id": int(id) + 1000})
        jobs = [{key: it.get(key) for key in ("id", "name", "status", "conclusion")} for it in own]
        return self._page(request, jobs, lambda it: {"jobs": it})

    @route("GET", f"{_REPO}/commits/{{ref}}/status")
    def _statuses(self, request, _owner, _repo, commit):
        return self._page(request, [it for sha, it in self.statuses if sha == commit], lambda it: {"statuses": it})

    @route("GET", f"{_REPO}/check-runs/{{check_run_id}}/annotations")
    def _annotations(self, request, *_):
        return [{"path": "sum.py", "start_line": 3, "message": "Off by one"}]

    @route("GET", f"{_REPO}/actions/jobs/{{job_id}}/logs")
    def _log(self, request, *_):
        return Answer(302, headers={"Location": f"{self.url}/logs?signed=yes"})


def _sorted(request, items):
    if request.query.get("sort") != "updated":
        return items
    return sorted(items, key=lambda it: it["updated_at"], reverse=request.query["direction"] == "desc")
