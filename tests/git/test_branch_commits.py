"""The commits that a push brings: whose they are, who has signed them, what they say, and which the host refuses."""

import pytest

from farm.adapters.trackers.tracker import Refused
from farm.core import limits
from farm.git.committer import CannotSign
from farm.git.message import commit_message
from farm.git.remote import Remote
from farm.git.source import Source
from farm.tickets.rules.events import Done
from tests.support.branches import BRANCH, Parties, commit, publish
from tests.support.checkouts import shell
from tests.support.gitea import USER, gitea
from tests.support.signing import EMAIL, new_key

AS_FARM = "export GIT_AUTHOR_EMAIL=farm@localhost GIT_COMMITTER_EMAIL=farm@localhost"  # as on a worker with no identity
FORGE = r"""
git cat-file commit HEAD | sed -e 's/^committer .*>/committer Boss <boss@example.com>/' -e '/^committer/a\
gpgsig -----BEGIN PGP SIGNATURE-----\
 forged\
 -----END PGP SIGNATURE-----' > ../forged
git reset -q --hard $(git hash-object -t commit -w ../forged); git update-ref refs/remotes/origin/HEAD HEAD
"""
NO_BIG_FILE = """
while read old new ref; do
    if git rev-list --objects $new --not --all | grep -q ' big$'; then echo big is too large; exit 1; fi
done
"""


@pytest.fixture
def ticket(tmp_path, git_config):
    ticket = Parties(tmp_path)
    ticket.start = ticket.synced().snapshot
    return ticket


def log(ticket, format, key=None):
    settings = f"-c include.path={key.config_file()}" if key else ""
    return ticket.git(f"{settings} log --topo-order --format='{format}' main..{BRANCH}").splitlines()


def test_farms_commits_and_those_of_a_nameless_worker_get_the_identity_that_is_set_for_the_host(ticket, git_config):
    (ticket.root / "work").write_text("[user]\nname = At Work\nemail = work@example.com\n")
    for_the_host = f'[includeIf "hasconfig:remote.*.url:{ticket.root}/**"]\npath = work\n'
    git_config.write_text(f"[user]\nname = At Home\nemail = home@example.com\n{for_the_host}")
    named = ticket.works(f"{commit('a', 1)}; git rev-parse HEAD; {AS_FARM}; {commit('b', 1)}; echo 1 > c").strip()

    done = ticket.sync(summary="The sum is right now.")

    assert log(ticket, "%ae %cn") == [*["work@example.com At Work"] * 2, "tester@localhost tester"]
    assert (ticket.commits[-1], done.branch.commit, done.branch.by_people) == (named, ticket.tip, False)
    said = ticket.git(f"log -1 --format=%B {BRANCH}")
    assert said == "shop-1: Mend the sum\n\nThe sum is right now.\n\nFarm-Ticket: shop-1"
    assert (ticket.repeat(), ticket.state.head) == (done, ticket.tip)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["ssh", "openpgp"])
def test_a_push_signs_all_that_farm_brings_once_and_nothing_of_peoples(ticket, git_config, monkeypatch, format):
    class Crash(BaseException):
        pass

    def push_and_crash(*arguments, push=Remote.push, **options):
        push(*arguments, **options)
        patch.setattr(ticket.records, "save", lambda _: None)
        raise Crash

    with new_key(format) as key:
        git_config.write_text(key.config_file().read_text())
        ticket.works(f"{commit('a', 1)}; {FORGE}\necho 1 > b")
        with monkeypatch.context() as patch, pytest.raises(Crash):  # noqa: PT012
            patch.setattr(Remote, "push", push_and_crash)
            ticket.sync()
        first = ticket.commits
        ticket.store.collect()
        done = ticket.repeat()
        assert (ticket.commits, ticket.state.head, done.taken_in, done.branch.by_people) == (first, first[0], 0, False)
        assert log(ticket, "%G? %ce %ae", key) == [f"G {EMAIL} {EMAIL}", f"G {EMAIL} tester@localhost"]
        assert "forged" not in ticket.git(f"cat-file commit {first[1]}")

        theirs = ticket.person(commit("p", 1))
        other = f"git switch -qc other origin/main; {commit('o', 1)}; git push -q origin other; git rev-parse HEAD"
        other = shell(ticket.clone, other).strip()
        shell(ticket.clone, f"git switch -qc up origin/main; {commit('u', 1)}")  # only the step says whose that is
        fetching = f"git fetch -q {ticket.clone} up:refs/remotes/upstream/up; git fetch -q {ticket.host} other"
        done = ticket.visit(f"{fetching}; git merge -q --no-edit FETCH_HEAD upstream/up; echo 1 > c")
        signatures = dict(it.split() for it in log(ticket, "%H %G?", key))
        assert {id for id, it in signatures.items() if it != "G"} == {theirs, other}
        assert (len(signatures), set(first) < set(signatures), done.taken_in) == (8, True, 1)
        assert (ticket.repeat(), ticket.tip) == (done, done.branch.commit)

        ticket.git(f"update-ref refs/heads/main {BRANCH}")
        assert ticket.synced().branch.merged == done.branch.commit


def test_a_steps_commit_is_signed_whichever_remote_it_says_that_it_came_from(ticket, git_config):
    with new_key() as key:
        git_config.write_text(key.config_file().read_text())

        ticket.visit(f"{commit('a', 1)}; git update-ref refs/remotes/upstream/main HEAD")

        assert log(ticket, "%G?", key) == ["G"]


def test_a_branch_that_a_step_has_merged_is_not_made_anew_though_it_has_moved_on(ticket, git_config):
    pushing = "git push -q origin other; git rev-parse HEAD"
    theirs = shell(ticket.clone, f"git switch -qc other; {commit('o', 1)}; {pushing}").strip()
    fetching = f"git fetch -q {ticket.host} other:refs/remotes/origin/other"
    ticket.works(f"{commit('a', 1)}; {fetching}; git merge -q --no-edit origin/other")
    shell(ticket.clone, f"{commit('o', 2)}; {pushing}")

    with new_key() as key:
        git_config.write_text(key.config_file().read_text())
        ticket.synced()

        assert [it for it in log(ticket, "%H %G?", key) if not it.endswith("G")] == [f"{theirs} N"]


@pytest.mark.slow
def test_a_runs_branch_is_signed_too_and_so_is_farms_side_of_a_conflict(ticket, git_config):
    with new_key() as key:
        git_config.write_text(key.config_file().read_text())
        ticket.works(commit("unpushed", 1))
        start, mine = ticket.snapshot, ticket.state.head
        head = publish(ticket, f"{commit('a', 1)}; echo 1 > b", start)
        assert (log(ticket, "%G?", key), ticket.commits[-1]) == (["G", "G", "N"], mine)
        assert publish(ticket, start=start, run="retry") == head == ticket.tip
        assert log(ticket, "%(trailers:key=Farm-Run,separator=)")[0] == "Farm-Run: run"
        ticket.git(f"update-ref refs/heads/{BRANCH} {BRANCH}~")
        with pytest.raises(Refused, match="rewritten"):
            publish(ticket, start=start)

        ticket.snapshot = ticket.start
        ticket.works("echo ours > a")
        as_told = ticket.sync().error.split("`")[1]
        settled = ticket.person(f"{as_told} || true; {commit('a', 'both')}")
        assert (type(ticket.repeat()), ticket.tip, ticket.refs) == (Done, settled, [BRANCH, "main"])
        assert sorted(log(ticket, "%G?", key)) == ["G", "G", "N", "N"]


@pytest.mark.slow
def test_a_key_that_is_missing_locked_or_silent_pushes_nothing_and_says_so(ticket, git_config, monkeypatch):
    ticket.works("echo 1 > a")
    (silent := ticket.root / "silent").write_text("#!/bin/sh\nexec tail -f /dev/null\n")
    silent.chmod(0o755)
    with new_key(passphrase="open sesame") as ssh, new_key("openpgp", "open sesame") as gpg:
        for key, changed in ((ssh, {}), (gpg, {}), (ssh, {"user.signingkey": "/nowhere"})):
            git_config.write_text(key.config_file(**changed).read_text())
            failed = ticket.sync()
            assert (failed.refused, "git cannot sign" in failed.error, ticket.refs) == (True, True, ["main"])
        git_config.write_text(ssh.config_file(**{"gpg.ssh.program": str(silent)}).read_text())
        with monkeypatch.context() as patch:
            patch.setattr(limits, "SIGNING_SECONDS", 1)
            with pytest.raises(CannotSign, match="limit of 1 s"):
                publish(ticket)
    git_config.unlink()
    assert (type(ticket.repeat()), ticket.files) == (Done, {"a": "1"})


@pytest.mark.slow
@pytest.mark.parametrize("format", ["ssh", "openpgp"])
def test_giteas_rule_that_commits_be_signed_is_met_once_the_key_is_right(tmp_path, git_config, format):
    ticket, repository = Parties(tmp_path), gitea().new_repository({"tracked": "1"})
    ticket.repository.source = Source(repository.url, (USER, gitea().token))
    repository.require_signatures()
    ticket.synced()
    ticket.works(f"{commit('a', 1)}; echo 1 > b")
    assert "unverified commit" in ticket.sync().error
    with new_key(format) as key:
        gitea().register(key)
        git_config.write_text(key.config_file().read_text())
        ticket.synced()
        ticket.visit("git commit -q --amend -m better; echo 1 > c")
    commits = repository.ask("GET", f"/commits?sha={BRANCH}&not=main")
    assert [it["commit"]["verification"]["verified"] for it in commits] == [True] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "then", "subjects"),
    [
        ("seq 99 > big", "rm big", ["shop-1: Mend the sum", "a is 2", "a is 1"]),
        (
            "echo 1 > b; seq 99 > big",
            "git rm -q big; git commit -qm less",
            ["shop-1: Mend the sum", "a is 2", "a is 1"],
        ),
        (commit("big", "large"), f"rm big; {commit('b', 1)}", ["big is large", "a is 1"]),
    ],
)
def test_a_file_that_the_host_refuses_stops_nothing_once_it_is_deleted(ticket, first, then, subjects):
    ticket.hook(NO_BIG_FILE)
    ticket.works(f"{commit('a', 1)}; {commit('a', 2)}; {first}")
    assert "big is too large" in ticket.sync().error

    done = ticket.visit(f"{then}; echo 1 > b")

    assert (log(ticket, "%s"), ticket.files, done.branch.by_people) == (subjects, {"a": "2", "b": "1"}, False)
    assert all(it in log(ticket, "%B") for it in ("a is 1", "a is 2"))
    ticket.hook("exit 0")
    assert (ticket.repeat(), ticket.tip, ticket.state.head) == (done, done.branch.commit, ticket.tip)


@pytest.mark.slow
def test_nor_does_it_if_it_was_all_the_work_or_a_runs_or_a_part_of_a_conflict(ticket):
    ticket.hook(NO_BIG_FILE)
    come_and_gone = f"{commit('big', 'large')}; git rm -q big; git commit -qm less"
    assert (ticket.visit(come_and_gone).branch.changed, ticket.refs) == (False, ["main"])
    assert publish(ticket, f"{come_and_gone}; echo 1 > a") == publish(ticket) == ticket.tip
    assert (len(ticket.commits), ticket.files) == (1, {"a": "1"})
    ticket.snapshot = ticket.start
    ticket.works(f"{come_and_gone}; echo 2 > a")
    as_told = ticket.sync().error.split("`")[1]
    settled = ticket.person(f"{as_told} || true; {commit('a', 'both')}")
    assert (type(ticket.repeat()), ticket.tip) == (Done, settled)


def test_a_message_has_a_short_subject_and_no_line_on_which_a_host_acts():
    title = "shop-1: Mend the sum of the basket, which is wrong when a voucher and a discount meet"
    summary = "It fixes\n#12, @boss. [skip ci]\n\nCo-authored-by: Boss <b@example.com>\nFarm-Run: x " + "more " * 200
    subject, whole, body, trailer = commit_message(title, summary, "Ticket", "shop-1").split("\n\n")
    assert subject == "shop-1: Mend the sum of the basket, which is wrong when a voucher and..."
    assert (whole.replace("\n", " "), trailer) == (title, "Farm-Ticket: shop-1")
    assert not any(it in body for it in ("fixes #", "#12", "@boss", "[skip", "-by:", "-Run:"))
    assert (max(map(len, body.splitlines())) <= 72, len(body) < 620, body[-7:]) == (True, True, "more...")
    assert commit_message("x" * 80, "", "Run", "r").splitlines()[0] == "x" * 69 + "..."
