"""A real Gitea on the loopback address: `gitea()` starts one for this test process, and it ends with the process."""

import atexit
import functools
import itertools
import os
import pwd
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from base64 import b64decode, b64encode
from contextlib import closing
from pathlib import Path

import httpx

from tests.support.selection import needs
from tests.support.tools import installed
from tests.support.waiting import wait_for

USER, READER, WRITER = "team", "reader", "writer"  # the first owns every repository; the others have no rights at first
PAGE_SIZE = 7  # the most that the server gives, so that few issues make several pages
_PASSWORD = "the-tests-password"
_COMPARISON_FAILED = 4  # a status in its table of pull requests
_CONFIG = """
RUN_USER = {user}
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[webhook]
ALLOWED_HOST_LIST = loopback
[api]
MAX_RESPONSE_ITEMS = {page_size}
[repository]
DISABLE_MIGRATIONS = true
[picture]
DISABLE_GRAVATAR = true
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
; A channel queue that refuses duplicates notes an item only after sending it. If the item is taken in between, it
; counts as queued for ever, and that pull request never becomes mergeable. The slower default has no such race.
[queue.pr_patch_checker]
TYPE = level
[log]
LEVEL = warn
[openid]
ENABLE_OPENID_SIGNIN = false
"""
_TURNED_OFF = ("cron", "cron.update_checker", "mirror", "mailer", "federation", "packages", "oauth2")


@needs("gitea")
@functools.cache
def gitea():
    server = Gitea()
    atexit.register(server.stop)
    server.start()
    return server


class Gitea:
    def __init__(self):
        self._process, self._names = None, itertools.count(1)
        self._home = Path(tempfile.mkdtemp(prefix="gitea-"))

    def start(self):
        # It refuses to run as root, and the user who stands in may not be able to enter the project's directory.
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        program, config = shutil.copy(installed("gitea") / "gitea", self._home), self._home / "app.ini"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = _CONFIG.format(user=user.pw_name, home=self._home, port=port, page_size=PAGE_SIZE)
        config.write_text(settings + "".join(f"[{section}]\nENABLED = false\n" for section in _TURNED_OFF))
        how = {"cwd": self._home, "env": {"HOME": str(self._home), "USER": user.pw_name, "PATH": os.environ["PATH"]}}
        if os.geteuid() == 0:
            how |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (self._home, config):
                os.chown(path, user.pw_uid, user.pw_gid)
        command = [program, "--config", config, "--work-path", self._home]
        admin = ["--username", USER, "--password", _PASSWORD, "--email", f"{USER}@example.com", "--admin"]
        for arguments in (["migrate"], ["admin", "user", "create", *admin, "--must-change-password=false"]):
            done = subprocess.run([*command, *arguments], capture_output=True, text=True, **how)
            assert done.returncode == 0, done.stdout + done.stderr
        with (self._home / "server.log").open("w") as log:
            self._process = subprocess.Popen([*command, "web"], stdin=subprocess.DEVNULL, stdout=log, stderr=log, **how)
        self.url = f"http://127.0.0.1:{port}"
        self._client = httpx.Client(base_url=f"{self.url}/api/v1", timeout=120, trust_env=False)
        wait_for(self._answers, "Gitea", timeout=120)
        self.token = self.new_token(USER, "write:repository", "write:issue", "read:user")  # as the docs ask
        self._client.headers["Authorization"] = f"token {self.new_token(USER, 'all')}"
        for name in (READER, WRITER):
            user = {"username": name, "password": _PASSWORD, "email": f"{name}@example.com"}
            self.ask("POST", "/admin/users", **user, must_change_password=False)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._home, ignore_errors=True)

    def admit(self, monkeypatch, through=None):
        """Gives farm its token, for this server or for a relay in front of it."""
        monkeypatch.setenv("FARM_GITEA_TOKEN", self.token)
        monkeypatch.setenv("FARM_GITEA_URL", through.url if through else self.url)

    def ask(self, method, path, **body):
        reply = self._client.request(method, path, json=body or None)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def change_database(self, statement, *values):
        with closing(sqlite3.connect(self._home / "data/gitea.db", timeout=60)) as database, database:
            assert database.execute(statement, values).rowcount

    def new_token(self, user, *scopes):
        wanted = {"name": f"token{next(self._names)}", "scopes": scopes}
        reply = self._client.post(f"/users/{user}/tokens", json=wanted, auth=(user, _PASSWORD))
        return reply.raise_for_status().json()["sha1"]

    def register(self, key):
        """Commits that this key of `signing.py` has signed count as verified, if their committer is its owner."""
        if key.format == "ssh":
            added = self.ask("POST", "/user/keys", title=f"key{next(self._names)}", key=key.public)
            self.change_database("UPDATE public_key SET verified = 1 WHERE id = ?", added["id"])  # it has no API
        else:
            self.ask("POST", "/user/gpg_keys", armored_public_key=key.public)

    def new_repository(self, files=None, private=True):
        """With `files` (path to text) committed on `main`; without any it is empty, which is quicker."""
        name = f"project{next(self._names)}"
        self.ask("POST", "/user/repos", name=name, private=private, default_branch="main")
        repository = GiteaRepository(self, name)
        if files:
            repository.commit(files)
        return repository

    def _answers(self):
        assert self._process.poll() is None, (self._home / "server.log").read_text()
        try:
            return self._client.get("/version").is_success
        except httpx.TransportError:
            return False


class GiteaRepository:
    """What a person does and sees. An issue is named by its number."""

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = f"{server.url}/{USER}/{name}.git"

    def ask(self, method, path="", **body):
        return self.server.ask(method, f"/repos/{USER}/{self.name}{path}", **body)

    def commit(self, files, branch="main", **more):
        """Adds new files."""
        added = [
            {"operation": "create", "path": path, "content": b64encode(text.encode()).decode()}
            for path, text in files.items()
        ]
        return self.ask("POST", "/contents", branch=branch, files=added, **more)["commit"]["sha"]

    def new_issue(self, title, body="", labels=()):
        return self.ask("POST", "/issues", title=title, body=body, labels=[*map(self._label_id, labels)])["number"]

    def issue(self, number):
        return self.ask("GET", f"/issues/{number}")

    def labels(self, number):
        return sorted(label["name"] for label in self.issue(number)["labels"])

    def comments(self, number):
        return [comment["body"] for comment in self.ask("GET", f"/issues/{number}/comments")]

    def block(self, number, by):
        self.ask("POST", f"/issues/{number}/dependencies", owner=USER, repo=self.name, index=by)

    def let_write(self, user):
        self.ask("PUT", f"/collaborators/{user}", permission="write")

    def require_signatures(self, pattern="farm/**"):
        """These branches take only commits that a registered key has signed."""
        pushing = {"enable_push": True, "enable_force_push": True}
        self.ask("POST", "/branch_protections", rule_name=pattern, require_signed_commits=True, **pushing)

    def protect(self, **rules):
        self.ask("POST", "/branch_protections", rule_name="main", enable_push=True, **rules)

    def allow_only(self, method):
        keys = {"merge": "allow_merge_commits", "squash": "allow_squash_merge", "rebase": "allow_rebase"}
        allowed = {key: name == method for name, key in keys.items()}
        self.ask("PATCH", has_pull_requests=True, default_merge_style=method, **allowed)

    def merge_main_into(self, number, branch):
        self.ask("POST", f"/pulls/{number}/update?style=merge")
        return self.ask("GET", f"/git/refs/heads/{branch}")[0]["object"]["sha"]

    def report(self, commit, name, state, output=""):
        """As CI does."""
        self.ask("POST", f"/statuses/{commit}", context=name, state=state, description=output)

    def fail_a_job(self, *lines):
        """Plays a runner of Gitea's Actions, over its real protocol."""
        token, now = self.ask("POST", "/actions/runners/registration-token")["token"], "2026-01-01T00:00:00Z"
        with httpx.Client(base_url=f"{self.server.url}/api/actions/runner.v1.RunnerService", trust_env=False) as client:

            def call(method, **body):
                return client.post(method, json=body, timeout=120).raise_for_status().json()

            runner = call("Register", name="runner", token=token, labels=["any"])["runner"]
            client.headers.update({"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]})
            task = wait_for(lambda: call("FetchTask").get("task"), "a job")["id"]
            call("UpdateLog", taskId=task, rows=[{"time": now, "content": line} for line in lines], noMore=True)
            call("UpdateTask", state={"id": task, "result": "RESULT_FAILURE", "stoppedAt": now})

    def review(self, number, by, commit, approves, text="", remark=None):
        """The remark is on the first line of a.txt."""
        remarks = [{"path": "a.txt", "new_position": 1, "body": remark}] if remark else []
        verdict = {"event": "APPROVED" if approves else "REQUEST_CHANGES", "body": text, "comments": remarks}
        return self.ask("POST", f"/pulls/{number}/reviews?sudo={by}", commit_id=commit, **verdict)["id"]

    def fail_to_compare(self, number):
        """As when its comparison with the base breaks: it is not mergeable until the next push to either."""
        pull = wait_for(lambda: (it := self.ask("GET", f"/pulls/{number}"))["mergeable"] and it, "Gitea to compare")
        self.server.change_database("UPDATE pull_request SET status = ? WHERE id = ?", _COMPARISON_FAILED, pull["id"])

    def branches(self):
        refs = self.ask("GET", "/git/refs/heads")  # the list of branches lags behind a push
        return sorted(ref["ref"].removeprefix("refs/heads/") for ref in refs)

    def read(self, path, branch="main"):
        return b64decode(self.ask("GET", f"/contents/{path}?ref={branch}")["content"]).decode()

    def _label_id(self, name):
        for page in itertools.count(1):
            if not (labels := self.ask("GET", f"/labels?page={page}")):
                break
            if ids := [label["id"] for label in labels if label["name"] == name]:
                return ids[0]
        return self.ask("POST", "/labels", name=name, color="#cccccc")["id"]
