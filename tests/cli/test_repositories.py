"""`farm repo` and `farm submit --repo`."""

import base64
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from farm.client.files.start import project_of
from farm.client.submit import read_submission, with_files
from farm.coordinator.journal.branch_records import PostgresBranchRecords, key_of_runs_branch
from farm.coordinator.journal.database import open_database
from farm.git import lfs
from farm.git.branch_record import BranchRecord
from farm.git.command import GitError
from farm.git.source import Source
from tests.support.checkouts import REPOSITORY, shell
from tests.support.projects import Project

BRANCHES = (
    f"{REPOSITORY}; git tag -am old v1; git switch -qc dev; echo dev > tracked; git commit -qam dev; git switch -q main"
)
WHERE = "git log -1 --format=%s%d; git status --short"


@pytest.fixture
def name():
    return f"shop-{secrets.token_hex(4)}"


def test_a_run_starts_from_the_repository_as_it_is_now_at_its_base_or_at_a_ref(farm, name):
    origin = Project(farm, f"{BRANCHES}; touch uncommitted")
    origin.command("repo", "add", name, ".")
    origin.command("repo", "add", f"{name}.dev", f"file://{origin.directory}", "--base", "dev")
    origin.shell("git commit -q --allow-empty -m later")

    assert origin.printed(WHERE, "--repo", name) == "later (HEAD -> main)"
    assert origin.printed(WHERE, "--repo", f"{name}.dev") == "dev (HEAD -> dev)"
    assert origin.printed(WHERE, "--repo", name, "--ref", "v1") == "first (HEAD, tag: v1)"
    assert origin.printed(WHERE, "--repo", name, "--ref", origin.shell("git rev-parse dev")) == "dev (HEAD)"
    assert "no branch or tag 'nope'" in origin.submit("true", "--repo", name, "--ref", "nope", status=2).stderr
    assert "--ref goes with --repo" in origin.submit("true", "--ref", "dev", status=2).stderr


def test_a_run_from_a_branch_that_farm_has_pushed_begins_touched_until_the_base_has_it(farm, name):
    more = "git branch farm/fix dev; git branch chosen dev; git branch farm/merged main"
    origin = Project(farm, f"{BRANCHES}; {more}; git branch release $(git commit-tree -m {name} -p dev dev^{{tree}})")
    origin.command("repo", "add", name, ".")
    pushed, database = origin.shell("git rev-parse release"), open_database(farm.database_url)
    key = key_of_runs_branch(name, "chosen")
    PostgresBranchRecords(database).save(BranchRecord(key, seen=pushed, published=pushed, conflict="in a\0b"))
    database.dispose()
    flow = farm.write([{"id": "work", "command": "true", "when": "false"}])

    def start(ref):
        submission = with_files(read_submission(flow, ())[0], farm.remote, name, ref, warn=print, tell=print)
        return farm.entries(farm.remote.submit(submission), "run.started")[0]

    base = start("main")["snapshot"]
    for ref in ("farm/fix", "chosen", pushed):
        entry = start(ref)
        assert (entry["touched"], entry["untouched"]) == (True, base)
    assert not any(start(ref)["touched"] for ref in ("farm/merged", "release", "v1"))


def test_all_clones_of_an_origin_are_one_project(tmp_path):
    origins = {"a": "https://me:secret@git.example.com/team/shop.git", "b": "git@git.example.com:team/shop"}
    for name, url in (origins | {"c": "git@git.example.com:team/other"}).items():
        shell(tmp_path / name, f"git init -q; git remote add origin {url}")
    for name in "de":
        shell(tmp_path / name, "git init -q")

    a, b, *others = (project_of(tmp_path / name) for name in "abcde")
    assert (a, len({a, *others})) == (b, 4)


def test_a_name_is_taken_until_it_is_removed_and_its_runs_keep_their_files(farm, name):
    origin = Project(farm, BRANCHES)
    added = origin.json("repo", "add", name, ".")
    run = origin.finish("true", "--repo", name)

    assert added == {
        "name": name,
        "url": str(origin.directory),
        "base": "main",
        "tracker": "local",
        "cli": None,
        "settings": {},
        "project": None,
        "forge": None,
    }
    assert added in origin.json("repo", "list")
    assert "another repository" in origin.command("repo", "add", name, "..", status=2).stderr
    origin.command("repo", "remove", name)
    assert "farm repo add" in origin.submit("true", "--repo", name, status=2).stderr
    assert origin.command("get", run.id, "tracked", "-o", "-").stdout.startswith("1\n2\n")


@pytest.mark.slow
def test_ten_runs_that_start_at_once_each_get_the_ref_that_they_asked_for(farm, name):
    origin = Project(farm, BRANCHES)
    origin.command("repo", "add", name, ".")
    flow = farm.write([{"id": "work", "command": "git branch --format='%(refname:short)'; echo $FARM_RUN_ID > mine"}])
    refs = ["main", "dev"] * 5

    def start(ref):
        submission = with_files(read_submission(flow, ())[0], farm.remote, name, ref, warn=print, tell=print)
        return farm.remote.submit(submission)

    with ThreadPoolExecutor(len(refs)) as threads:
        runs = list(threads.map(start, refs))

    assert [farm.wait(run).steps[0].output["stdout_tail"].strip() for run in runs] == refs
    assert origin.shell("git branch --format='%(refname:short)'") == "dev\nmain"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("true", "does not appear to be a git repository"),
        ("git init -q", "no commit on its default branch"),
        (
            f"(mkdir ../o; cd ../o; {REPOSITORY}; git config uploadpack.allowFilter 1; echo $PWD > tracked; "
            "git commit -qam x); git clone -qn --filter=blob:none file://$PWD/../o .; rm -rf ../o",
            "partial clone",
        ),
        ("git init -q --object-format=sha256; git commit -qm x --allow-empty", "SHA-256"),
        (
            f"(mkdir ../lib; cd ../lib; {REPOSITORY}); {REPOSITORY}; "
            "git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm x",
            "protocol.file.allow always",
        ),
        (
            f"{REPOSITORY}; echo 'a filter=lfs' > .gitattributes; "
            f"printf '{lfs.pointer('0' * 64, 1).decode()}' > a; git add -A; git commit -qm x",
            "Git LFS",
        ),
    ],
)
def test_a_repository_that_cannot_be_used_is_refused_by_name_and_not_added(farm, name, script, words):
    origin = Project(farm, script)

    assert words in origin.command("repo", "add", name, ".", status=2).stderr
    assert name not in farm.remote.connection.request("GET", "/repositories").text


@pytest.mark.slow
def test_a_password_opens_the_repository_and_is_seen_nowhere(farm, name):
    origin, password, arguments = Project(farm, f"{BRANCHES}; git update-server-info"), secrets.token_hex(8), []

    class Guarded(SimpleHTTPRequestHandler):
        def do_GET(self):
            for process in psutil.Process(farm.coordinator.pid).children(recursive=True):
                with suppress(psutil.Error):
                    arguments.extend(process.cmdline())
            if self.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{password}@/".encode()).decode():
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=origin.directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"127.0.0.1:{server.server_port}/.git"
        try:
            without = origin.command("repo", "add", name, f"http://{place}", status=2)
            wrong = origin.command("repo", "add", name, f"http://me:{password}@{place}", status=2)
            added = origin.command("repo", "add", name, f"http://me:{password}%40%2F@{place}")
            run = origin.finish("env; cat .git/config", "--repo", name)
        finally:
            server.shutdown()

    assert "terminal prompts disabled" in without.stderr
    assert "Authentication failed" in wrong.stderr
    assert "cannot push" in added.stderr
    assert run.status == "succeeded"
    assert f"http://{place}" in arguments
    listing = origin.command("repo", "list").stdout
    assert password not in str(
        [wrong.stderr, added.stdout, added.stderr, listing, arguments, farm.remote.journal(run.id)]
    )
    assert password not in farm.log_of("coordinator")


@pytest.mark.parametrize(
    "url", ["--upload-pack=x:hunter2", "ext::sh hunter2", "ssh://me:hunter2@host/r", "https://me:hunter2/x@host/r"]
)
def test_a_url_that_is_no_place_or_would_show_its_password_is_refused_without_repeating_it(url):
    with pytest.raises(GitError) as refusal:
        Source.of(url)

    assert "hunter2" not in str(refusal.value)
