"""The three parties to a ticket's branch: a git host, a person with a clone, and an agent in the checkout."""

import shutil
from copy import deepcopy
from types import SimpleNamespace

from farm.coordinator.pull_request_step import commit_run, push_run
from farm.core.errors import FarmError
from farm.git import snapshot
from farm.git.branch_record import BranchRecord
from farm.git.command import Git, make_bare
from farm.git.publisher import open_branch
from farm.git.remote import Remote
from farm.git.restore import restore
from farm.git.source import Source
from farm.git.store import Store
from farm.git.take_snapshot import take
from farm.tickets.rules.events import Done
from farm.tickets.rules.jobs import SyncBranch, WalkJob
from farm.tickets.sync.branches import Branches
from tests.support.checkouts import REPOSITORY, shell

BRANCH = "farm/shop-1"


class RecordsInMemory:
    """tests/coordinator/test_branch_records.py holds it to what Postgres does."""

    def __init__(self):
        self.saved = {}

    def load(self, keys):
        return {key: deepcopy(self.saved.get(key)) or BranchRecord(key) for key in keys}

    def save(self, record):
        if record.key in self.saved and self.saved[record.key].version != record.version:
            raise FarmError("it has changed meanwhile")
        record.version += 1
        self.saved[record.key] = deepcopy(record)


class Parties:
    def __init__(self, root, records=None):
        self.root, self.host, self.clone, self.checkout = root, root / "host.git", root / "clone", root / "checkout"
        shell(self.clone, f"{REPOSITORY}; git clone -q --bare . ../host.git; git remote add origin ../host.git")
        self.store, self.records = Store(root), records or RecordsInMemory()
        self.repository = SimpleNamespace(source=Source.of(str(self.host)), base=None)
        self.branches = Branches(self.store, self.records, SimpleNamespace(of=lambda _: self.repository))
        self.walk, self.number, self.snapshot, self.job = "walk", 0, None, None

    def sync(self, message="shop-1: Mend the sum", summary="", **keys):
        self.number += 1
        action = SyncBranch(snapshot=self.snapshot, message=message, summary=summary, **keys)
        about = {"walk": self.walk, "repo": "shop", "ticket": "shop-1", "claim": "wf:ship", "branch": BRANCH}
        self.job = WalkJob(number=self.number, action=action, **about)
        return self.repeat()

    def repeat(self):
        result = self.branches.sync(self.job)
        self.snapshot = result.snapshot or self.snapshot
        return result

    def works(self, script, keep=()):
        """As a worker runs a step: restores the snapshot, runs it and saves. Returns what it printed."""
        shutil.rmtree(private := self.root / "private", ignore_errors=True)
        make_bare(private)
        self.checkout.mkdir(exist_ok=True)
        git = Git(private, self.checkout, (self.store.path / "objects",))
        restore(git, self.store.git, snapshot.read(self.store.git, self.snapshot), keep, git.environment())
        said = shell(self.checkout, script)
        taken = take(git, keep)
        with self.store.spool() as pack:
            snapshot.pack(taken.git, taken.id, [self.snapshot], pack)
            self.store.receive("run", "token", taken.id, pack)
        self.snapshot = taken.id
        return said

    def visit(self, script, keep=()):
        self.works(script, keep)
        return self.synced()

    def synced(self):
        result = self.sync()
        assert isinstance(result, Done), result
        return result

    def person(self, script, push="git push -q origin HEAD"):
        """Works on the branch as the host has it, and pushes. Returns their commit."""
        get = f"git fetch -q origin; git checkout -qB {BRANCH} origin/{BRANCH}"
        return shell(self.clone, f"{get}; {{ {script}; }} >&2; {push}; git rev-parse HEAD").strip()

    def git(self, arguments):
        return shell(self.host, f"git {arguments}").strip()

    def hook(self, script):
        (path := self.host / "hooks/pre-receive").write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    @property
    def state(self):
        return snapshot.read(self.store.git, self.snapshot)

    @property
    def tip(self):
        return self.git(f"rev-parse {BRANCH}")

    @property
    def refs(self):
        return self.git("for-each-ref --format='%(refname:short)'").split()

    @property
    def commits(self):
        return self.git(f"rev-list main..{BRANCH}").split()

    @property
    def files(self):
        """Those that differ from the base's, with their text."""
        names = self.git(f"diff --name-only main {BRANCH}").split()
        return {name: self.git(f"show {BRANCH}:{name}") for name in names}


def commit(name, text):
    return f"echo {text} > {name}; git add -A; git commit -qm '{name} is {text}'"


def publish(parties, script=None, start=None, run="run"):
    """A new run's work or, with no script, the last one's again."""
    if script:
        parties.snapshot = start or parties.start
        parties.works(script)
    with open_branch(parties.store, parties.records, "place", BRANCH, run) as publisher:
        remote = Remote(parties.store, "shop", parties.repository.source, "main")
        commits = commit_run(publisher, lambda: remote, start or parties.start, parties.snapshot, "The rest")
        return commits and push_run(publisher, remote, *commits)
