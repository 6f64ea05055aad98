"""A stand-in for a project in a subgroup, on a GitLab that lies under a path, held to GitLab's OpenAPI document."""

import gzip
import hashlib
import itertools
import re
import subprocess
from datetime import UTC, datetime, timedelta
from functools import cache

import yaml

from tests.support.openapi import Document, HeldStandIn, route
from tests.support.selection import shared_file
from tests.support.standin import Answer

TOKEN, READING_TOKEN, PAGE_SIZE = "glpat-theTestsToken", "glpat-mayOnlyRead", 7
PROJECT, PROJECT_ID = "team/web/shop", 7
FARM, WRITER, REPORTER, STRANGER, BOT = PEOPLE = "farm", "writer", "reporter", "stranger", "project_7_bot_1"

_PROJECT, _MISSING = "/api/v4/projects/{id}", {"message": "404 Not found"}
_ISSUE, _REQUEST = f"{_PROJECT}/issues/{{issue_iid}}", f"{_PROJECT}/merge_requests/{{merge_request_iid}}"
_COMMIT, _PIPELINE = f"{_PROJECT}/repository/commits/{{sha}}", f"{_PROJECT}/pipelines/{{pipeline_id}}"
_QUICK_ACTION = re.compile(r"^/(close|merge|approve|label|assign|title|shrug)(?: [^\n]*)?(?:\s*\n|$)", re.I | re.M)


class _Entries(dict):
    """A mapping in YAML, of which an entry is parsed once it is needed. The whole would take seconds."""

    def __init__(self, text, indent):
        entries = re.split(rf"\n(?= {{{indent}}}[^\s:])", text)
        self._texts = {it.partition(":")[0].strip(' "'): it for it in entries}

    def __missing__(self, name):
        self.update(yaml.load(self._texts[name], yaml.CSafeLoader))
        return self[name]


@cache
def _document():
    text = gzip.decompress(shared_file("specs/gitlab.openapi.yaml.gz").read_bytes()).decode()
    _, paths, components, _ = re.split(r"\n(?:paths|components|security):", text)
    schemas = _Entries(components, 4)
    # A member has its user's fields as its own, as the examples in GitLab's manual show.
    schemas["APIEntitiesMember"]["properties"] |= schemas["APIEntitiesUserBasic"]["properties"]
    return Document({"paths": _Entries(paths, 2), "components": {"schemas": schemas}})


def user(name):
    return {"id": PEOPLE.index(name) + 1, "username": name}


def _time(moment):
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


class GitLab(HeldStandIn):
    """With a `repository` on disk, its branches are that one's, and a merge moves its base."""

    prefix = "/gitlab"

    def __init__(self, repository=None, **settings):
        self.repository, self.page_size, self.age = repository, PAGE_SIZE, timedelta()
        self.project = {"id": PROJECT_ID, "visibility": "public", "default_branch": "main", "merge_method": "merge"}
        self.project |= {"issues_enabled": True, "merge_requests_enabled": True, "jobs_enabled": True, **settings}
        self.roles = {FARM: 30, WRITER: 30, REPORTER: 20, BOT: 40}
        self.protections, self.may_merge, self.tells_time_of_approval = [], True, True
        self.issues, self.label_events, self.links, self.notes, self.quick_actions = {}, {}, {}, [], []
        self.merge_requests, self.tips, self.versions, self.approvals, self.reviewers = {}, {}, {}, {}, {}
        self.pipelines, self.jobs, self.logs, self.parents, self.bridges = [], [], {}, {}, []
        self.based_on = {}  # by branch: the commit of main that it holds
        self._ids = itertools.count(1)
        super().__init__(_document())
        self.url += self.prefix
        self.git_url = f"{self.url}/{PROJECT}.git"

    def admit(self, monkeypatch):
        monkeypatch.setenv("FARM_GITLAB_TOKEN", TOKEN)
        monkeypatch.setenv("FARM_GITLAB_URL", self.url)

    # What people and CI do. `age` is how long ago they do it.

    def _now(self):
        return _time(datetime.now(UTC) - self.age)

    def _touch(self, thing):
        """As GitLab's ThrottledTouch does."""
        if thing["updated_at"] < _time(datetime.now(UTC) - self.age - timedelta(minutes=1)):
            thing["updated_at"] = self._now()

    def new_issue(self, title, body="", labels=(), by=WRITER, **more):
        number = len(self.issues) + 1
        self.issues[number] = {"iid": number, "project_id": PROJECT_ID, "title": title, "description": body or None}
        self.issues[number] |= {"state": "opened", "labels": [], "assignees": [], "author": user(by), **more}
        self.issues[number] |= {"web_url": f"{self.url}/{PROJECT}/-/issues/{number}", "updated_at": self._now()}
        self.label_events[number] = []
        self.relabel(number, by, add=labels)
        return number

    def relabel(self, number, by, add=(), remove=()):
        issue = self.issues[number]
        for action, names in (("remove", remove), ("add", add)):
            for name in (it.strip() for each in names for it in each.split(",")):
                if (name in issue["labels"]) != (action == "add"):
                    issue["labels"] = sorted({*issue["labels"]} ^ {name})
                    event = {"action": action, "user": user(by), "label": {"name": name}, "created_at": self._now()}
                    self.label_events[number].append(event)
                    self._touch(issue)

    def edit(self, number, by, description):
        self.issues[number] |= {"description": description, "updated_at": self._now()}
        self.say(number, "changed the description", by, system=True)

    def assign(self, number, by, name):
        self.issues[number]["assignees"] = [user(name)]
        self.say(number, f"assigned to @{name}", by, system=True)

    def block(self, number, by):
        """By an issue's number, or by a dictionary for one of another project."""
        self.links.setdefault(number, []).append(self.issues[by] if isinstance(by, int) else by)
        self.say(number, "marked this issue as blocked by another", WRITER, system=True)

    def say(self, number, text, by, on="Issue", **more):
        note = {"id": next(self._ids), "body": text, "author": user(by), "system": False, "internal": False}
        note |= {"noteable_type": on, "noteable_iid": number, "created_at": self._now(), "updated_at": self._now()}
        self.notes.append(note | more)
        self._touch((self.issues if on == "Issue" else self.merge_requests)[number])
        return self.notes[-1]

    def record(self, number, deed, by=WRITER):
        return self.say(number, deed, by, "MergeRequest", system=True)

    def merge_main_into(self, branch):
        del self.based_on[branch]
        return self.push(branch, f"a merge of {self.tips['main']}")

    def push(self, branch, path):
        self.based_on.setdefault(branch, self.tips.get("main"))
        self.tips[branch] = hashlib.sha1(f"{branch} {path}".encode()).hexdigest()
        for number in self.merge_requests:
            self._refreshed(number)
        return self.tips[branch]

    def new_pipeline(self, commit, ref="work", source="push", **more):
        id = next(self._ids)
        self.pipelines.append({"id": id, "project_id": PROJECT_ID, "sha": commit, "ref": ref, "source": source})
        self.pipelines[-1] |= {"status": "pending", "web_url": f"{self.url}/{PROJECT}/-/pipelines/{id}", **more}
        return self.pipelines[-1]

    def run(self, pipeline, name, status, log=None, **more):
        """A second run of a job has a new id."""
        self.jobs = [it for it in self.jobs if (it["pipeline_id"], it["name"]) != (pipeline["id"], name)]
        self.jobs.append(job := {"id": next(self._ids), "pipeline_id": pipeline["id"], "name": name, "status": status})
        job |= {"sha": pipeline["sha"], "ref": pipeline["ref"], "allow_failure": False, **more}
        self.logs[job["id"]] = log
        own = {it["status"] for it in self.jobs if it["pipeline_id"] == pipeline["id"] and not it["allow_failure"]}
        pipeline["status"] = next((it for it in ("pending", "failed", "canceled", "manual") if it in own), "success")
        return job

    def report(self, commit, name, state, output=""):
        pipeline = next((it for it in self.pipelines if it["sha"] == commit), None) or self.new_pipeline(commit)
        self.run(pipeline, name, state.replace("failure", "failed"), output.encode())

    def review(self, number, by, commit, approves, text="", remark=None):
        """GitLab does not keep the commit."""
        assert commit == self._refreshed(number)["sha"]
        if remark:
            self.say(number, remark, by, "MergeRequest", position={"new_path": "a.txt", "new_line": 1})
        if text:
            self.say(number, text, by, "MergeRequest")
        self.dismiss(number, by)
        if approves:
            self.approvals[number][by] = self._now()
        self.record(number, "approved this merge request" if approves else "requested changes", by)
        self.reviewers[number][by] = "approved" if approves else "requested_changes"
        return by

    def dismiss(self, number, by):
        if self.approvals[number].pop(by, None):
            self.reviewers[number][by] = "unapproved"
            self.record(number, "unapproved this merge request", by)

    def _git(self, *arguments):
        return subprocess.check_output(["git", "-C", self.repository, *arguments], text=True).strip()

    def _refreshed(self, number):
        it = self.merge_requests[number]
        if it["state"] == "opened":
            tip = self._git("rev-parse", it["source_branch"]) if self.repository else self.tips[it["source_branch"]]
            if tip != it.get("sha"):
                it |= {"sha": tip, "updated_at": self._now(), "merge_when_pipeline_succeeds": False}
                self.versions[number].insert(0, {"head_commit_sha": tip, "created_at": self._now()})
        if self.project["merge_method"] != "merge":
            is_behind = self.based_on[it["source_branch"]] != self.tips.get("main")
            it["detailed_merge_status"] = "need_rebase" if is_behind else "mergeable"
        it["draft"] = bool(re.match(r"\s*(draft:|\[draft\]|\(draft\))", it["title"], re.I))
        return it

    # The API.

    def refusal(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in (TOKEN, READING_TOKEN):
            return Answer(401, {"message": "401 Unauthorized"})
        if token == READING_TOKEN and request.method != "GET":
            return Answer(403, {"error": "insufficient_scope", "error_description": "It requires higher privileges"})
        if (name := re.search("/projects/([^/]+)", request.path)) and name[1] != PROJECT.replace("/", "%2F"):
            return Answer(404, {"message": "404 Project Not Found"})
        return None

    def _held(self, operation, answer):
        answer = answer if isinstance(answer, Answer) else Answer(200, answer)
        if (schema := self.document.schema_of(operation, answer.status)) and not isinstance(answer.body, bytes):
            self._check(schema, answer.body)
        return answer

    def _check(self, schema, value):
        """The document gives a list the type of its items, any field of no stated type `string`, and nothing null."""
        schema = self.document.resolved(schema)
        if isinstance(value, list):
            for item in value:
                self._check(schema.get("items", schema), item)
        elif isinstance(value, dict) and "properties" in schema:
            for name, field in value.items():
                self._check(schema["properties"][name], field)
        elif value is not None and schema.get("type") != "string":
            self.document.check(schema, value)

    def _page(self, request, items):
        """With no total, as of a long list."""
        page, size = int(request.query.get("page", 1)), min(int(request.query.get("per_page", 20)), self.page_size)
        onward = {"Link": '<http://elsewhere.invalid/>; rel="next"', "X-Next-Page": page + 1}
        return Answer(200, items[(page - 1) * size : page * size], onward if len(items) > page * size else {})

    def _taken_in(self, text):
        """As GitLab's extractor of quick actions does, were no line in code."""
        text = text.replace("\r", "").strip()
        self.quick_actions += _QUICK_ACTION.findall(text)
        return _QUICK_ACTION.sub("", text)

    @route("GET", "/api/v4/user")
    def _me(self, request):
        return user(FARM)

    @route("GET", "/api/v4/users/{id}")
    def _user(self, request, id):
        return user(name := PEOPLE[int(id) - 1]) | {"bot": name == BOT}

    @route("GET", _PROJECT)
    def _project(self, request, _):
        return self.project

    @route("GET", f"{_PROJECT}/members/all")
    def _members(self, request, _):
        found = (it for it in self.roles if request.query["query"].lower() in it)
        return self._page(request, [user(it) | {"access_level": self.roles[it]} for it in found])

    @route("GET", f"{_PROJECT}/members/all/{{user_id}}")
    def _member(self, request, _, id):
        name = PEOPLE[int(id) - 1]
        return user(name) | {"access_level": self.roles[name]} if name in self.roles else Answer(404, _MISSING)

    @route("GET", f"{_PROJECT}/protected_branches")
    def _protected(self, request, _):
        return self._page(request, self.protections)

    @route("GET", f"{_PROJECT}/events")
    def _events(self, request, _):
        said = [{"created_at": it["created_at"], "note": it} for it in reversed(self.notes) if not it["system"]]
        return self._page(request, said)

    @route("GET", f"{_PROJECT}/issues")
    def _issues(self, request, _):
        state, since = request.query.get("state"), request.query.get("updated_after", "")
        found = [it for it in self.issues.values() if state in (None, it["state"]) and it["updated_at"] >= since]
        return self._page(request, found if request.query.get("sort") == "asc" else found[::-1])

    @route("GET", _ISSUE)
    def _issue(self, request, _, number):
        return self.issues.get(int(number)) or Answer(404, _MISSING)

    @route("PUT", _ISSUE)
    def _change(self, request, _, number):
        if not (issue := self.issues.get(number := int(number))):
            return Answer(404, _MISSING)
        wanted = request.body
        assert "labels" not in wanted, "that would replace them all"
        self.relabel(number, FARM, wanted.get("add_labels", ()), wanted.get("remove_labels", ()))
        if "description" in wanted:
            self.edit(number, FARM, self._taken_in(wanted["description"]))
        if "state_event" in wanted:
            issue |= {"state": "closed" if wanted["state_event"] == "close" else "opened", "updated_at": self._now()}
        for id in wanted.get("assignee_ids", ()):
            self.assign(number, FARM, PEOPLE[id - 1])
        return issue

    @route("GET", f"{_ISSUE}/links")
    def _links(self, request, _, number):
        return [it | {"link_type": "is_blocked_by"} for it in self.links.get(int(number), ())]

    @route("GET", f"{_PROJECT}/issues/{{eventable_id}}/resource_label_events")
    def _label_events(self, request, _, number):
        return self._page(request, self.label_events[int(number)])

    def _notes(self, request, on, number):
        left_out = {"only_comments": True, "only_activity": False}.get(request.query.get("activity_filter"))
        own = (it for it in self.notes if (it["noteable_type"], it["noteable_iid"]) == (on, int(number)))
        found = [it for it in own if it["system"] is not left_out]
        return self._page(request, found if request.query.get("sort") == "asc" else found[::-1])

    @route("GET", f"{_PROJECT}/issues/{{noteable_id}}/notes")
    def _issue_notes(self, request, _, number):
        return self._notes(request, "Issue", number)

    @route("POST", f"{_PROJECT}/issues/{{noteable_id}}/notes")
    def _comment(self, request, _, number):
        if int(number) not in self.issues:
            return Answer(404, _MISSING)
        return Answer(201, self.say(int(number), self._taken_in(request.body["body"]), FARM))

    @route("GET", f"{_PROJECT}/merge_requests")
    def _merge_requests(self, request, _):
        asked = {name: request.query[name] for name in ("state", "source_branch") if name in request.query}
        found = [it for it in map(self._refreshed, self.merge_requests) if asked.items() <= it.items()]
        return self._page(request, sorted(found, key=lambda it: it["updated_at"], reverse=True))

    @route("POST", f"{_PROJECT}/merge_requests")
    def _open(self, request, _):
        number = len(self.merge_requests) + 1
        self.merge_requests[number] = {"iid": number, "state": "opened", "detailed_merge_status": "mergeable"}
        self.merge_requests[number] |= {"source_project_id": PROJECT_ID, "target_project_id": PROJECT_ID}
        self.merge_requests[number]["web_url"] = f"{self.url}/{PROJECT}/-/merge_requests/{number}"
        self.versions[number], self.approvals[number], self.reviewers[number] = [], {}, {}
        return Answer(201, self._update(request, _, number))

    @route("PUT", _REQUEST)
    def _update(self, request, _, number):
        if (number := int(number)) not in self.merge_requests:
            return Answer(404, _MISSING)
        assert len(request.body["title"]) <= 255
        self.merge_requests[number] |= request.body | {"description": self._taken_in(request.body["description"])}
        return self._refreshed(number)

    @route("GET", _REQUEST)
    def _merge_request(self, request, _, number):
        return self._refreshed(int(number))

    def _objection(self, request, it):
        assert not request.body.get("auto_merge")
        if not self.may_merge:
            return Answer(401, {"message": "401 Unauthorized"})
        if it["detailed_merge_status"] != "mergeable":
            return Answer(405 if request.method == "PUT" else 400, {"message": "405 Method Not Allowed"})
        return Answer(409, {"message": "SHA does not match HEAD"}) if request.body["sha"] != it["sha"] else None

    @route("PUT", f"{_REQUEST}/merge")
    def _merge(self, request, _, number):
        assert not self.project.get("merge_trains_enabled"), "that would pass the train by"
        if objection := self._objection(request, it := self._refreshed(int(number))):
            return objection
        if self.repository:
            self._git("merge-base", "--is-ancestor", it["target_branch"], it["sha"])
            self._git("update-ref", f"refs/heads/{it['target_branch']}", it["sha"])
        it |= {"state": "merged", "squash": request.body["squash"], "updated_at": self._now()}
        return it

    @route("POST", f"{_PROJECT}/merge_trains/merge_requests/{{merge_request_iid}}")
    def _board(self, request, _, number):
        if objection := self._objection(request, it := self._refreshed(int(number))):
            return objection
        it["merge_when_pipeline_succeeds"] = True
        self.record(int(number), f"started a [merge train]({self.url}/{PROJECT}/-/merge_trains)", FARM)
        return Answer(201, [{"id": next(self._ids), "status": "idle"}])

    @route("GET", f"{_REQUEST}/approvals")
    def _approvals(self, request, _, number):
        """As on GitLab.com with no rule: it is approved by nobody."""
        given = self.approvals[int(number)].items()
        found = [{"user": user(by)} | ({"approved_at": at} if self.tells_time_of_approval else {}) for by, at in given]
        return {"approved": True, "approved_by": found}

    @route("GET", f"{_REQUEST}/reviewers")
    def _reviewers(self, request, _, number):
        return [{"user": user(by), "state": state} for by, state in self.reviewers[int(number)].items()]

    @route("GET", f"{_REQUEST}/versions")
    def _versions(self, request, _, number):
        return self._page(request, self.versions[int(number)])

    @route("GET", f"{_PROJECT}/merge_requests/{{noteable_id}}/notes")
    def _request_notes(self, request, _, number):
        return self._notes(request, "MergeRequest", number)

    def _listed(self, request, wanted):
        found = [it for it in reversed(self.pipelines) if wanted(it)]
        return self._page(request, [{name: it[name] for name in it.keys() - {"yaml_errors"}} for it in found])

    @route("GET", f"{_REQUEST}/pipelines")
    def _request_pipelines(self, request, _, number):
        return self._listed(request, lambda it: it["ref"].startswith(f"refs/merge-requests/{number}/"))

    @route("GET", f"{_PROJECT}/pipelines")
    def _pipelines(self, request, _):
        if not self.project["jobs_enabled"]:
            return Answer(403, {"message": "403 Forbidden"})
        return self._listed(request, lambda it: it["sha"] == request.query.get("sha", it["sha"]))

    @route("GET", _PIPELINE)
    def _pipeline(self, request, _, id):
        return next(it for it in self.pipelines if it["id"] == int(id))

    @route("GET", f"{_PIPELINE}/bridges")
    def _bridges(self, request, *_):
        return self._page(request, self.bridges)

    @route("GET", f"{_PIPELINE}/jobs")
    def _jobs(self, request, _, id):
        found = (it for it in self.jobs if it["pipeline_id"] == int(id))
        return self._page(request, [{name: it[name] for name in ("id", "name", "status")} for it in found])

    @route("GET", f"{_PROJECT}/jobs/{{job_id}}/trace")
    def _trace(self, request, _, id):
        return Answer(404, _MISSING) if (log := self.logs[int(id)]) is None else Answer(200, log)

    @route("GET", _COMMIT)
    def _commit(self, request, _, commit):
        return {"id": commit, "parent_ids": self.parents[commit]}

    @route("GET", f"{_COMMIT}/statuses")
    def _statuses(self, request, _, commit):
        """As a server that is too old to heed `pipeline_id`."""
        return self._page(request, [it for it in self.jobs if (it["sha"], it["ref"]) == (commit, request.query["ref"])])

    @route("GET", f"{_COMMIT}/merge_requests")
    def _requests_with(self, request, _, commit):
        holding = (
            number for number, all in self.versions.items() if any(it["head_commit_sha"] == commit for it in all)
        )
        return self._page(request, [self._refreshed(it) for it in holding])
