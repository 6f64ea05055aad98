"""A person's commit is never lost, whatever the agent or the person does to the ticket's branch."""

import pytest

from farm.git.remote import Remote
from farm.tickets.rules.events import Done
from tests.support.branches import BRANCH, Parties, commit
from tests.support.checkouts import shell

FORCE = "git push -qf origin HEAD"


@pytest.fixture
def ticket(tmp_path, git_config):
    """Farm has pushed one commit."""
    ticket = Parties(tmp_path)
    ticket.synced()
    ticket.visit("echo 1 > a")
    return ticket


def test_a_persons_commits_are_taken_in_by_fast_forward_or_merge(ticket):
    first = ticket.person(commit("p", 1))
    assert (ticket.synced().taken_in, ticket.state.head, ticket.tip) == (1, first, first)
    second = ticket.person(f"{commit('p', 2)}; {commit('p', 3)}")
    done, tip = ticket.visit("cp p b"), ticket.tip
    assert (done.taken_in, second in ticket.commits, ticket.files) == (2, True, {"a": "1", "b": "1", "p": "3"})
    assert (ticket.repeat(), ticket.tip, ticket.state.head) == (done, tip, tip)


@pytest.mark.slow
@pytest.mark.parametrize(
    "deed",
    [
        "git reset -q --hard origin/main",
        "git reset -q --soft origin/main; git commit -qm squashed",
        "git rebase -q --onto HEAD~2 HEAD~1",
        "git rebase -q --force-rebase --ignore-date --signoff origin/main",
        "git switch -qc other origin/main",
        "git switch -q --detach HEAD~2",
        f"git switch -q --orphan new; git branch -qD {BRANCH}; git checkout -q origin/{BRANCH} -- .",
        "rm -rf .git",
        "rm -rf .git; git init -q; git add -A; git commit -qm anew",
    ],
)
def test_no_agent_can_drop_a_persons_commit(ticket, deed):
    theirs = ticket.person(commit("p", 1))
    ticket.visit("echo 1 > b")
    ticket.visit(f"{deed}; echo 1 > c")
    assert (theirs in ticket.commits, ticket.files["p"], ticket.files["c"]) == (True, "1", "1")
    assert (ticket.state.branch, ticket.state.head, ticket.refs) == (BRANCH, ticket.tip, [BRANCH, "main"])
    assert ticket.git(f"rev-list --max-parents=0 {BRANCH}") == ticket.git("rev-parse main")


@pytest.mark.slow
def test_an_agent_may_rewrite_farms_own_commits_also_on_top_of_a_persons(ticket):
    ticket.visit("echo 2 > a; git commit -qam better --amend")
    assert (len(ticket.commits), ticket.files) == (1, {"a": "2"})
    theirs = ticket.person(commit("p", 1))
    ticket.synced()
    ticket.visit("echo secret > b")
    ticket.visit("git reset -q --hard HEAD~")
    assert ticket.tip == theirs


def test_an_amend_that_meets_a_persons_push_is_merged_by_what_each_changed(ticket):
    theirs = ticket.person(commit("p", 1))
    ticket.visit("echo 2 > a; git commit -qam better --amend")
    assert (theirs in ticket.commits, ticket.files) == (True, {"a": "2", "p": "1"})


def test_an_agent_that_leaves_the_branch_loses_nothing_that_is_on_it(ticket):
    ticket.visit(f"{commit('b', 1)}; git switch -q --detach origin/main; echo 1 > c")
    assert ticket.files == {"a": "1", "b": "1", "c": "1"}


def test_a_persons_force_push_stands(ticket):
    amended = ticket.person("echo 2 > a; git commit -qam mine --amend", FORCE)
    ticket.synced()
    assert ticket.commits == [amended]
    again = ticket.person("echo 3 > a; git commit -qam mine --amend", FORCE)
    ticket.visit("echo 1 > b")
    assert (again in ticket.commits, ticket.files) == (True, {"a": "3", "b": "1"})


def test_what_a_person_takes_off_the_branch_stays_out_of_its_files(ticket):
    ticket.visit("echo 1 > unwanted")
    ticket.person("git reset -q --hard HEAD~", FORCE)
    ticket.visit("echo 1 > b")
    assert ticket.files == {"a": "1", "b": "1"}


def test_a_deleted_branch_comes_back_with_new_work_and_with_its_peoples_commits(ticket):
    theirs = ticket.person(commit("p", 1))
    ticket.synced()
    ticket.git(f"branch -qD {BRANCH}")
    ticket.synced()
    assert ticket.refs == ["main"]
    ticket.visit("git reset -q --hard HEAD~; echo 1 > b")
    assert (theirs in ticket.commits, ticket.files) == (True, {"a": "1", "b": "1", "p": "1"})


@pytest.mark.parametrize("deed", ["echo 2 > a", "echo 2 > a; git commit -qam better --amend"])
def test_a_push_that_races_with_farms_is_taken_in(ticket, monkeypatch, deed):
    push, theirs = Remote.push, []

    def overtaken(*arguments, **options):
        if not theirs:
            theirs.append(ticket.person(commit("p", 1)))
        push(*arguments, **options)

    monkeypatch.setattr(Remote, "push", overtaken)
    ticket.visit(deed)
    assert (theirs[0] in ticket.commits, ticket.files) == (True, {"a": "2", "p": "1"})


@pytest.mark.slow
def test_a_late_push_that_the_next_visit_never_saw_is_built_on(ticket):
    ticket.person(commit("p", 1))
    ticket.works("echo 1 > b")
    ticket.hook("exit 1")
    ticket.sync()
    ticket.works("echo 2 > b")
    ticket.hook("exit 0")
    late = ticket.job
    assert isinstance(ticket.branches.sync(late), Done)
    pushed = ticket.tip
    ticket.synced()
    assert (pushed in ticket.commits, ticket.files) == (True, {"a": "1", "b": "2", "p": "1"})
    tip = ticket.tip
    ticket.branches.sync(late)
    assert ticket.tip == tip


def test_without_its_record_farm_replaces_no_commit(ticket):
    before = ticket.tip
    ticket.records.saved.clear()
    ticket.visit("git commit -qm reworded --amend")
    assert before in ticket.commits


def test_a_conflict_puts_farms_side_on_a_second_branch_and_clears_once_a_person_has_merged_it(ticket):
    theirs = ticket.person(commit("a", "theirs"))
    ticket.works("echo ours > a; echo 1 > b")
    blocked = ticket.sync()
    aside = f"{BRANCH}-unmerged-{ticket.state.head[:8]}"
    assert (blocked.conflict, ticket.tip, ticket.git(f"show {aside}:a")) == (True, theirs, "ours")
    assert f"on {BRANCH}, in a. " in blocked.error
    assert ticket.repeat() == blocked
    away = ticket.host.rename(ticket.root / "away")
    assert ticket.repeat().conflict
    away.rename(ticket.host)

    as_told = blocked.error.split("`")[1]
    settled = ticket.person(f"{as_told} || true; {commit('a', 'both')}")
    assert isinstance(ticket.repeat(), Done)
    assert (ticket.tip, ticket.state.head, ticket.files) == (settled, settled, {"a": "both", "b": "1"})
    assert ticket.refs == [BRANCH, "main"]


@pytest.mark.slow
def test_a_persons_commit_on_the_second_branch_stays(ticket):
    ticket.person(commit("a", "theirs"))
    ticket.works("echo ours > a")
    ticket.sync()
    aside = f"{BRANCH}-unmerged-{ticket.state.head[:8]}"
    shell(ticket.clone, f"git fetch -q; git switch -q {aside}; {commit('p', 1)}; git push -q")
    assert ticket.repeat().conflict
    ticket.person(f"git merge -q -X ours origin/{aside}~")
    assert isinstance(ticket.repeat(), Done)
    assert ticket.git(f"show {aside}:p") == "1"
