"""A ticket's branch on a real git host, while nobody gets in another's way."""

import shutil
import socket

import pytest

from farm.core import limits
from farm.git.source import Source
from farm.tickets.rules.events import Done, Failed
from tests.support.branches import BRANCH, Parties, commit
from tests.support.checkouts import shell


@pytest.fixture
def ticket(tmp_path, git_config):
    ticket = Parties(tmp_path)
    ticket.synced()
    return ticket


def test_a_walk_begins_on_its_branch_at_the_base_and_no_branch_is_made_until_something_changes(ticket):
    first = ticket.snapshot
    said = ticket.works("git branch --show-current; git diff origin/main; git status --short; echo x > a.log")
    assert (said, ticket.synced().snapshot, ticket.refs) == (f"{BRANCH}\n", first, ["main"])
    assert not ticket.branches.exists("shop", BRANCH)


def test_the_branch_gets_the_steps_commits_and_one_for_the_rest_and_a_repeat_changes_nothing(ticket):
    main = ticket.git("rev-parse main")
    work = f"{commit('a', 1)}; git tag -am v v1; git branch -f main; echo 2 > b; echo 3 > c.log"
    done = ticket.visit(work, keep=["*.log"])
    subjects = ticket.git(f"log --format=%an/%s main..{BRANCH}").splitlines()
    assert subjects == ["farm/shop-1: Mend the sum", "tester/a is 1"]
    tip = ticket.tip
    assert (ticket.files, ticket.state.head) == ({"a": "1", "b": "2"}, tip)
    assert (ticket.repeat(), ticket.tip) == (done, tip)
    assert (ticket.refs, ticket.git("rev-parse main")) == ([BRANCH, "main"], main)
    assert ticket.branches.exists("shop", BRANCH)
    ticket.store.forget(["run"])
    ticket.store.collect()
    shutil.rmtree(ticket.checkout)
    assert ticket.works("git status --short; cat c.log", keep=["*.log"]) == "3\n"


def test_the_base_is_kept_as_the_host_has_it_whatever_the_agent_has_made_of_its_refs(ticket):
    ticket.works(f"{commit('a', 1)}; git update-ref refs/remotes/origin/HEAD HEAD")
    base = ticket.sync(keep_base=True).branch.base
    assert ticket.sync().branch.base is None
    ticket.store.forget(["run"])
    ticket.store.collect()
    ticket.snapshot = base
    assert (ticket.state.head, ticket.works("git status --short; test ! -e a")) == (ticket.git("rev-parse main"), "")


def test_the_commit_follows_the_repositorys_line_ending_rules(ticket):
    ticket.visit(r"echo '*.txt text' > .gitattributes; printf 'x\r\n' | tee a.txt > a.bin")
    assert [ticket.git(f"cat-file -s {BRANCH}:{name}") for name in ("a.txt", "a.bin")] == ["2", "3"]


def test_a_walk_begins_from_an_existing_branch_and_so_does_one_whose_snapshots_are_gone(ticket):
    ticket.visit("echo 1 > a")
    ticket.store.forget(["run", "walk"])
    ticket.store.collect()
    theirs = ticket.person(commit("p", 1))
    for snapshot in (ticket.snapshot, None):
        ticket.snapshot = snapshot
        ticket.synced()
        assert (ticket.state.head, ticket.state.branch, ticket.tip) == (theirs, BRANCH, theirs)


@pytest.mark.parametrize("base", ["develop", "v1"])
def test_the_base_may_be_another_branch_or_a_tag(tmp_path, base):
    ticket = Parties(tmp_path)
    ticket.repository.base = base
    assert f"has no branch or tag '{base}'" in ticket.sync().error
    shell(ticket.clone, f"{commit('d', 1)}; git tag -am v v1; git push -q origin HEAD:refs/heads/develop v1")
    ticket.synced()
    assert ticket.works("cat d; git diff origin/HEAD") == "1\n"


def test_the_base_is_never_written_even_if_it_has_the_name_of_the_tickets_branch(ticket):
    ticket.git(f"branch {BRANCH} main")
    ticket.repository.base = BRANCH
    ticket.works("echo 1 > a")
    assert ("is its base" in ticket.sync().error, ticket.commits) == (True, [])


def test_a_host_that_is_down_or_refuses_leaves_the_work_committed_and_gets_it_later(ticket):
    ticket.works("echo 1 > a")
    away = ticket.host.rename(ticket.root / "away")
    down = ticket.sync()
    assert (type(down), down.conflict) == (Failed, False)
    assert ticket.works("git status --short; git diff --name-only origin/main; echo 2 > b") == "a\n"
    away.rename(ticket.host)
    ticket.hook("echo the branch is protected >&2; exit 1")
    refused = ticket.sync()
    assert ("the branch is protected" in refused.error, refused.conflict, ticket.refs) == (True, False, ["main"])
    assert ticket.repeat() == refused
    committed = ticket.state.head
    ticket.hook("exit 0")
    assert (type(ticket.repeat()), ticket.tip, ticket.files) == (Done, committed, {"a": "1", "b": "2"})


def test_a_branch_that_a_person_has_checked_out_is_left_alone_until_they_leave_it(ticket):
    ticket.repository.source, ticket.repository.base = Source.of(str(ticket.clone)), "main"
    shell(ticket.clone, f"git switch -qc {BRANCH}; echo mine > tracked")
    ticket.works("echo 1 > a")
    assert "checked out" in ticket.sync().error
    assert shell(ticket.clone, "git status --short; git switch -q main") == " M tracked\n"
    assert isinstance(ticket.repeat(), Done)
    assert shell(ticket.clone, f"git status --short; git show {BRANCH}:a") == " M tracked\n1\n"


def test_a_silent_host_holds_a_sync_up_for_a_limited_time(ticket, monkeypatch):
    monkeypatch.setattr(limits, "REPOSITORY_ANSWER_SECONDS", 0.2)
    ticket.works("echo 1 > a")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ticket.repository.source = Source.of(f"http://me:hunter2@127.0.0.1:{silent.getsockname()[1]}/shop.git")
        error = ticket.sync().error
    assert error == f"cannot push the branch {BRANCH}: git took more than the limit of 0.2 s"
    assert ticket.state.head != ticket.git("rev-parse main")


def test_pruning_goes_on_during_a_push_and_a_password_that_the_host_says_back_is_masked(ticket):
    ticket.repository.source = Source(str(ticket.host), ("me", "hunter2"))
    ticket.hook(f"flock -n '{ticket.store.path}/locks/pruning.flock' echo no entry for hunter2 >&2; exit 1")
    ticket.works("echo 1 > a")
    assert "no entry for ***" in ticket.sync().error
