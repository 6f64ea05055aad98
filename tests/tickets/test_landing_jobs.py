"""Making candidates and moving the base, with real git."""

from types import SimpleNamespace

import pytest

from farm.git import snapshot
from farm.git.remote import Remote
from farm.git.source import Source
from farm.tickets.rules.events import Failed
from farm.tickets.rules.jobs import BuildCandidate, Land
from farm.tickets.sync.landings import Landings
from tests.support.branches import BRANCH, Parties, commit
from tests.support.checkouts import shell


class Ticket(Parties):
    """Its branch has two commits, and the base has moved."""

    def __init__(self, root):
        super().__init__(root)
        self.landings = Landings(self.store, self.records, SimpleNamespace(of=lambda _: self.repository))
        self.sync()
        self.visit(f"{commit('one', 1)}; {commit('two', 2)}")
        self.head = self.tip
        self.on_base(commit("other", 3))

    def on_base(self, script):
        shell(self.clone, f"git fetch -q; git checkout -qB main origin/main; {script}; git push -q origin main")

    def do(self, action):
        return self.landings.carry_out(self.job.model_copy(update={"action": action}), action)

    def build(self):
        return self.do(BuildCandidate(commit=self.head, base="main", touched=False, snapshot=self.snapshot)).candidate

    def land(self, tree, method="merge"):
        words = {"title": "shop-1: Fixes #1", "summary": "It adds two files."}
        return self.do(Land(commit=self.head, base="main", tree=tree, method=method, **words))

    @property
    def base(self):
        return self.git("rev-parse main")


@pytest.fixture
def ticket(tmp_path):
    return Ticket(tmp_path)


@pytest.mark.parametrize(
    ("method", "subjects"),
    [("merge", ["Merge shop-1: Fixes - #1"]), ("squash", ["shop-1: Fixes - #1"]), ("rebase", ["two is 2", "one is 1"])],
)
def test_each_method_lands_the_candidates_tree_once(ticket, method, subjects):
    before, candidate = ticket.base, ticket.build()
    files = snapshot.read(ticket.store.git, candidate.snapshot)
    assert (files.tree, files.refs["refs/remotes/origin/HEAD"]) == (candidate.tree, before)

    assert ticket.land(candidate.tree, method).landing == "landed"

    assert ticket.git("rev-parse main^{tree}") == candidate.tree
    assert ticket.git(f"log --first-parent --format=%s {before}..main").splitlines() == subjects
    assert ticket.git(f"rev-list --count --merges {before}..main") == str(int(method == "merge"))
    ticket.on_base(commit("one", "edited"))
    after = ticket.base
    assert (ticket.land(candidate.tree, method).landing, ticket.base) == ("landed", after)


def test_a_push_to_the_base_or_the_branch_stops_a_landing_even_in_its_last_instant(ticket, monkeypatch):
    tree, push = ticket.build().tree, Remote.push

    def overtaken(remote, *arguments, **options):
        monkeypatch.undo()
        ticket.on_base(commit("late", 4))
        push(remote, *arguments, **options)

    monkeypatch.setattr(Remote, "push", overtaken)
    assert ticket.land(tree).landing == "base_moved"
    assert ticket.git("log -1 --format=%s main") == "late is 4"

    tree = ticket.build().tree
    ticket.person(commit("theirs", 5))
    assert ticket.land(tree).landing == "branch_moved"
    assert ticket.git("log -1 --format=%s main") == "late is 4"


def test_a_conflict_names_the_commit_that_it_is_with_and_a_settled_one_is_squashed_if_it_cannot_be_rebased(ticket):
    ticket.on_base(commit("one", "theirs"))
    candidate = ticket.build()
    assert (candidate.conflicts, candidate.commit) == (("one",), None)
    assert [(it.subject, it.files) for it in candidate.gained] == [("one is theirs", ("one",))]

    assert ticket.sync(update=True).branch.commit == ticket.head
    ticket.visit(f"git merge origin/HEAD || {{ {commit('one', 'both')}; }}")
    ticket.head, before = ticket.tip, ticket.base
    assert (candidate := ticket.build()).is_branch
    assert ticket.land(candidate.tree, "rebase").landing == "landed"
    assert (ticket.git("rev-parse main^"), ticket.git("show main:one")) == (before, "both")


def test_an_update_is_farms_own_merge_and_a_merged_branch_goes_unless_it_has_more(ticket):
    updated = ticket.sync(update=True)
    assert (updated.branch.by_people, updated.taken_in, ticket.repeat().branch) == (False, 0, updated.branch)
    assert (
        ticket.git(f"log -1 --format='%P %s' {BRANCH}")
        == f"{ticket.head} {ticket.base} Merge branch 'main' into {BRANCH}"
    )

    assert ticket.sync(delete=ticket.head).branch.on_host
    assert (ticket.sync(delete=ticket.tip).branch.on_host, ticket.repeat().branch.on_host) == (False, False)
    assert ticket.refs == ["main"]


def test_a_refusal_gives_the_hosts_words(ticket):
    ticket.hook("echo main is protected; exit 1")
    result = ticket.land(ticket.build().tree)
    assert (type(result), result.refused, "main is protected" in result.error) == (Failed, True, True)


def test_a_base_that_is_checked_out_is_refused_unless_git_updates_it(ticket):
    def objection(url, base=None):
        ticket.repository.source, ticket.repository.base = Source.of(url), base
        return ticket.branches.objection_to_merging("shop")

    assert objection(str(ticket.host)) is None
    assert "is no branch" in objection(str(ticket.host), ticket.base)
    remedy = f"git -C {ticket.clone} config receive.denyCurrentBranch updateInstead"
    assert remedy in objection(f"file://{ticket.clone}")
    shell(ticket.clone, "git checkout -qb elsewhere; git worktree add -q ../beside main")
    assert f"checked out in {ticket.root / 'beside'}" in objection(str(ticket.clone), "main")

    shell(ticket.clone, remedy)
    assert objection(str(ticket.clone), "main") is None
    assert ticket.land(ticket.sync(restore=True) and ticket.build().tree).landing == "landed"
    assert (ticket.root / "beside/two").read_text() == "2\n"
